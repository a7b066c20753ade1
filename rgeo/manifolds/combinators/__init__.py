"""Manifolds that are made of others."""

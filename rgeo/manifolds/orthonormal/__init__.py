"""Matrices with orthonormal columns, and the manifolds that are held as such."""

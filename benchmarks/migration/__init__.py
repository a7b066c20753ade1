"""Runs the rows of the manual's two migration pages in both libraries."""

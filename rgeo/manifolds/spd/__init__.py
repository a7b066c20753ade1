"""Symmetric positive-definite matrices: `manifold` is the public class, then one metric a file."""

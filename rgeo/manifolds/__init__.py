"""The manifold interface in `base`, then one geometry a file."""

"""What people build on any manifold: interpolation, distances, means and noise."""

"""What exists because of JAX, XLA or a device, and not because of the mathematics."""

"""Which leaf of a parameter tree is on which manifold."""

"""TEMPORARY: call the methods instead."""

from jax import Array

from rgeo.manifolds.base import Manifold


def factor_squares(manifold: Manifold, x: Array, u: Array) -> Array:
    return manifold._factor_squares(x, u)


def scale_factors(manifold: Manifold, u: Array, scales: Array) -> Array:
    return manifold._scale_factors(u, scales)

"""TEMPORARY: call the methods instead."""

from jax import Array

from rgeo.manifolds.base import Manifold, covector

__all__ = ["covector", "interpolate", "take_step"]


def take_step(manifold: Manifold, x: Array, u: Array) -> Array:
    return manifold._take_step(x, u)


def interpolate(manifold: Manifold, x: Array, y: Array, t: Array) -> Array:
    return manifold._interpolate(x, y, t)

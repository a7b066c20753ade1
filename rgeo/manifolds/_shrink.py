"""TEMPORARY."""

from jax import Array

from rgeo.manifolds.base import Manifold


def shrink(manifold: Manifold, *arrays: Array) -> tuple[Array, Array]:
    return manifold._shrink(*arrays)

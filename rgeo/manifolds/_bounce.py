"""TEMPORARY."""

from jax import Array

from rgeo.manifolds._wrapper import Wrapper
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.birkhoff import Birkhoff


def transport_along(manifold: Manifold, x: Array, u: Array, y: Array, v: Array) -> Array:
    return manifold._transport_along(x, u, y, v)


def held_back(manifold: Manifold, x: Array, u: Array, y: Array) -> Array:
    return manifold._held_back(x, u, y)


def is_closed(manifold: Manifold) -> bool:
    return manifold._is_closed


def has_tips(manifold: Manifold) -> bool:
    """Whether it, or any of its factors, has corners that the metric makes the tips of cones."""
    return _includes(manifold, Birkhoff)


def _includes(manifold: Manifold, kind: type[Manifold]) -> bool:
    if isinstance(manifold, Wrapper):
        return any(_includes(part, kind) for part in manifold._wrapped)
    return isinstance(manifold, kind)

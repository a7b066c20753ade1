"""What an edge does to a step, which may bounce off it or stop on it."""

import jax.numpy as jnp
from jax import Array

from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._operations import POINT, VECTOR
from rgeo.manifolds._wrapper import Wrapper
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.birkhoff import Birkhoff
from rgeo.manifolds.bounded_spectrum import BoundedSpectrum
from rgeo.manifolds.simplex import Simplex


@derived((POINT, VECTOR, POINT, VECTOR), VECTOR, follows=("retract", "transport"))
def transport_along(manifold: Manifold, x: Array, u: Array, y: Array, v: Array) -> Array:
    """Moves `v` from `x` to `y`, the end of the step `u`."""
    return manifold.transport(x, y, v)


@form(transport_along, Simplex, Birkhoff, stands_for=("retract", "transport"))
def _mirrored(manifold: Manifold, x: Array, u: Array, y: Array, v: Array) -> Array:
    """These step in √x. An entry that passed through 0 now travels the other way."""
    return manifold.transport(x, y, jnp.where(2 * x + u < 0, -v, v))


def is_closed(manifold: Manifold) -> bool:
    """Whether it, or any of its factors, has an edge that a step may stop on."""
    return _includes(manifold, BoundedSpectrum)


def has_tips(manifold: Manifold) -> bool:
    """Whether it, or any of its factors, has corners that the metric makes the tips of cones."""
    return _includes(manifold, Birkhoff)


def _includes(manifold: Manifold, kind: type[Manifold]) -> bool:
    if isinstance(manifold, Wrapper):
        return any(_includes(part, kind) for part in manifold._wrapped)
    return isinstance(manifold, kind)


@derived((POINT, VECTOR, POINT), VECTOR)
def held_back(manifold: Manifold, x: Array, u: Array, y: Array) -> Array:
    """The part of the step `u` from `x` to `y` that was not taken. Only a closed set has one."""
    return jnp.zeros_like(u)


@form(held_back, BoundedSpectrum)
def _clipped(manifold: Manifold, x: Array, u: Array, y: Array) -> Array:
    return x + u - y

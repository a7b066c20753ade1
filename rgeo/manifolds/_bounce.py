"""Transport along a step that may bounce off an edge."""

import jax.numpy as jnp
from jax import Array

from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._operations import POINT, VECTOR
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.birkhoff import Birkhoff
from rgeo.manifolds.simplex import Simplex


@derived((POINT, VECTOR, POINT, VECTOR), VECTOR, follows=("retract", "transport"))
def transport_along(manifold: Manifold, x: Array, u: Array, y: Array, v: Array) -> Array:
    """Moves `v` from `x` to `y`, the end of the step `u`."""
    return manifold.transport(x, y, v)


@form(transport_along, Simplex, Birkhoff, stands_for=("retract", "transport"))
def _mirrored(manifold: Manifold, x: Array, u: Array, y: Array, v: Array) -> Array:
    """These step in √x. An entry that passed through 0 now travels the other way."""
    return manifold.transport(x, y, jnp.where(2 * x + u < 0, -v, v))

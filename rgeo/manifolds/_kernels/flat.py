"""Operations that are next to nothing where the geometry is flat."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import STEP_METHODS, additive_step
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.positive import Positive


@form(Euclidean.geodesic_flow, Euclidean, stands_for=("exp", "project_tangent"))
def _straight_line(flat: Euclidean, x: Array, u: Array) -> tuple[Array, Array]:
    return x + u, u


@form(Positive.norm, Positive, stands_for=("inner",))
def _relative_size(positive: Positive, x: Array, u: Array) -> Array:
    return jnp.sign(u) * u / x


@form(additive_step, Euclidean, stands_for=(*STEP_METHODS, "exp"))
def _add_as_it_is(flat: Euclidean, x: Array, u: Array, dtype: DTypeLike) -> Array:
    return u

"""Ways of moving on a manifold that optimisers, solvers and statistics share."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.dtypes import round_to
from rgeo._numerics.guards import keep_if_zero
from rgeo.manifolds._derived import derived
from rgeo.manifolds._operations import POINT, STATIC, VECTOR, WEIGHT
from rgeo.manifolds._shapes import axes_of, has_boundary, storable
from rgeo.manifolds.base import Manifold

STEP_METHODS = ("retract", "project", "project_tangent")


@derived((POINT, VECTOR), POINT, follows=STEP_METHODS)
def take_step(manifold: Manifold, x: Array, u: Array) -> Array:
    """Retracts along the tangent part of any array `u`, leaving no drift behind."""
    y = manifold.retract(x, manifold.project_tangent(x, u))
    return keep_if_zero(u, x, manifold.project(y), axes_of(manifold, y.shape))


@derived((POINT, VECTOR, STATIC), VECTOR, rounds=False, follows=STEP_METHODS)
def additive_step(manifold: Manifold, x: Array, u: Array, dtype: DTypeLike) -> Array:
    """What to add to `x`, which is stored in `dtype`, to arrive where the update `u` leads."""
    return chord_of_step(manifold, x, u, dtype)


def chord_of_step(manifold: Manifold, x: Array, u: Array, dtype: DTypeLike) -> Array:
    """The formula of `additive_step`, which its kernels fall back on."""
    step = round_to(storable(manifold, x, take_step(manifold, x, u), dtype) - x, dtype)
    # The sum cancels where a value shrinks a lot, and may then round onto the edge.
    for shorter in (
        (1 - 4 * float(jnp.finfo(dtype).eps), 1 / 2, 0) if has_boundary(manifold) else ()
    ):
        inside = manifold.residual(round_to(x + step, dtype)) < 1
        share = jnp.expand_dims(jnp.where(inside, 1, shorter), axes_of(manifold, x.shape))
        step = round_to(step * share, dtype)
    return step


@derived((POINT, POINT, WEIGHT), POINT, follows=("exp", "log"), needs=(("exp", "log"),))
def interpolate(manifold: Manifold, x: Array, y: Array, t: Array) -> Array:
    """The geodesic from `x` to `y` at time `t`."""
    return manifold.exp(x, t.astype(x.dtype) * manifold.log(x, y))


def decay_velocity(manifold: Manifold, x: Array, fraction: Array) -> Array:
    """The part of `decay_update` that is linear. The rest makes up for the retraction."""
    start = jnp.zeros_like(fraction)
    return jax.jvp(lambda f: manifold.decay_update(x, f), (start,), (fraction,))[1]


@jax.jit
def covector(manifold: Manifold, x: Array, u: Array) -> Array:
    """A Euclidean gradient whose Riemannian gradient is the tangent vector `u`."""
    slope = jax.grad(lambda v: jnp.sum(manifold.inner(x, u, v)))(jnp.zeros_like(u))
    return jnp.conj(slope)

"""Ways of moving on a manifold that optimisers, solvers and statistics share."""

import jax
import jax.numpy as jnp
from jax import Array

from rgeo._numerics.guards import keep_if_zero
from rgeo.manifolds._derived import derived
from rgeo.manifolds._operations import POINT, VECTOR, WEIGHT
from rgeo.manifolds._shapes import axes_of
from rgeo.manifolds.base import Manifold

STEP_METHODS = ("retract", "project", "project_tangent")


@derived((POINT, VECTOR), POINT, follows=STEP_METHODS)
def take_step(manifold: Manifold, x: Array, u: Array) -> Array:
    """Retracts along the tangent part of any array `u`, leaving no drift behind."""
    y = manifold.retract(x, manifold.project_tangent(x, u))
    return keep_if_zero(u, x, manifold.project(y), axes_of(manifold, y.shape))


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

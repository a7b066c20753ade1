"""Steps and geodesics of orthonormal matrices, by matrix products alone."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import polar
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import keep_if_zero
from rgeo._numerics.linalg import MATRIX, adjoint, identity_like, matmul, matrix_squares, skew
from rgeo._numerics.matrix_functions import quick_exp
from rgeo._numerics.shortcuts import unless
from rgeo._numerics.sums import dot
from rgeo.manifolds._forms import form
from rgeo.manifolds._orthonormal import Orthonormal, is_wide, resolvable, tangent_part
from rgeo.manifolds.grassmann import Grassmann
from rgeo.manifolds.special_orthogonal import SpecialOrthogonal
from rgeo.manifolds.stiefel import Stiefel


@form(Orthonormal.retract, Stiefel, SpecialOrthogonal, stands_for=("project", "project_tangent"))
def _retract(manifold: Orthonormal, x: Array, u: Array) -> Array:
    x, u = jnp.broadcast_arrays(x, u)
    factor = _polar_step(lax.stop_gradient(x), lax.stop_gradient(u))
    return polar.as_polar_of(x + tangent_part(x, resolvable(u)), factor)


@form(Orthonormal.retract, Grassmann, stands_for=("project",))
def _retract_subspace(manifold: Grassmann, x: Array, u: Array) -> Array:
    y = _retract(manifold, x, manifold.project_tangent(x, resolvable(u)))
    return keep_if_zero(u, x, y, MATRIX)


def _polar_step(x: Array, u: Array) -> Array:
    """The polar factor of `x` plus the tangent part of `u`.

    A short step takes two products. It needs no tangent projection: a normal part `x s`
    moves the polar factor by about |u||s|, and 2s is the defect of `x + u` less `u`'s own
    Gram matrix.
    """
    y, step2 = x + u, matrix_squares(u)
    error = polar.defect(y)
    shift = jnp.sqrt(step2) * (jnp.sqrt(matrix_squares(error)) + step2) / 2
    rounding = epsilon(x) * math.sqrt(min(x.shape[-2:]))
    short = (shift <= rounding)[..., 0, 0] & polar.is_one_round_away(error)
    y, error = unless(short, lambda _: _long_step(x, u), (y, error))
    return jnp.where(step2 == 0, x, polar.polish(y, error))


@jax.jit
def _long_step(x: Array, u: Array) -> tuple[Array, Array]:
    return polar.converge(x + tangent_part(x, resolvable(u)))


@form(
    Orthonormal.geodesic_flow,
    *(Stiefel, Grassmann, SpecialOrthogonal),
    stands_for=("exp", "project_tangent"),
)
def _geodesic_flow(manifold: Orthonormal, x: Array, u: Array) -> tuple[Array, Array]:
    """As combinations of the columns of `x` and `u`. Edelman, Arias and Smith (1998)."""
    if is_wide(x):
        y, v = _geodesic_flow(manifold, adjoint(x), adjoint(u))
        return adjoint(y), adjoint(v)
    both = jnp.concatenate(jnp.broadcast_arrays(x, u), -1)
    along, speed = jnp.split(matmul(adjoint(both), u), 2, -2)
    spin, bound = skew(along), 2 * jnp.sqrt(dot(u, u, MATRIX))
    eye, zero = jnp.broadcast_to(identity_like(spin), spin.shape), jnp.zeros_like(spin)
    if isinstance(manifold, Stiefel) and manifold.metric == "canonical":
        weights = quick_exp(jnp.block([[zero, -speed - matmul(spin, spin)], [eye, spin]]), bound)
    else:
        turn = quick_exp(jnp.block([[spin, -speed], [eye, spin]]), bound)
        weights = matmul(turn, quick_exp(jnp.block([[-spin, zero], [zero, -spin]]), bound))
    y, v = jnp.split(matmul(both, weights), 2, -1)
    return polar.polish(y, polar.defect(y)), v

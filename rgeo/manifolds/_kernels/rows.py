"""An optimiser's work on a table of points, without a temporary the size of the table."""

import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import ranges, series
from rgeo._numerics.dtypes import epsilon, is_double
from rgeo._numerics.guards import keep_where
from rgeo._numerics.minkowski import space_part, with_time
from rgeo._numerics.shortcuts import is_large, shortcut
from rgeo._numerics.sums import ROW, combine, dot, fused_sums, row_sums
from rgeo.manifolds._conformal import Conformal, held_gap
from rgeo.manifolds._factors import factor_squares
from rgeo.manifolds._forms import form
from rgeo.manifolds._gyrospace import MARGIN, edge_gap
from rgeo.manifolds._kernels import row_steps
from rgeo.manifolds._kernels.sphere import holds_rows
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.sphere import Sphere

# Sums of a step's entries times this do not overflow.
_DAMPING = 2.0**-20


@form(Sphere.retract, Sphere, stands_for=("project", "project_tangent"))
def _retract_on_sphere(sphere: Sphere, x: Array, u: Array) -> Array:
    if holds_rows(sphere) and is_large(x):
        return shortcut(row_steps.retract_on_sphere, _step_and_normalize, sphere, x, u)
    return _step_and_normalize(sphere, x, u)


def _step_and_normalize(sphere: Sphere, x: Array, u: Array) -> Array:
    radius, axes = scalar(sphere.radius, x), sphere.point_axes
    along, size = fused_sums((x * (u * (_DAMPING / radius)), jnp.abs(u * _DAMPING)), axes)
    # Usually 1. It cuts only steps so long that the starting point is lost in their rounding.
    guard = lax.stop_gradient(jnp.minimum(1, radius * (128 * _DAMPING / epsilon(size)) / size))
    y = sphere._confine(x + (guard * u - guard / (_DAMPING * radius) * along * x))
    y = keep_where(size == 0, x, y)
    scale = radius / jnp.sqrt(dot(y, y, axes))
    return y * keep_where(size == 0, jnp.ones_like(scale), scale)


@form(Conformal.retract, Conformal, stands_for=("project",))
def _retract_in_ball(ball: Conformal, x: Array, u: Array) -> Array:
    most, limit = ranges.safe_to_square(x), ball._radius(x) * (1 - MARGIN * epsilon(x))
    # One sum measures a step that is too long to square, and is 0 only for no step at all.
    shift, held = ranges.damping_to_square(x), jnp.abs(lax.stop_gradient(u))
    small = jnp.where(held == 0, 0, jnp.maximum(held * shift, 1 / most))
    # A TPU's float64 has float32's range, in which that sum is always 0.
    square, *sizes = row_sums((x + u) ** 2, small * small, *[held] * is_double(x))
    shifted, moves = sizes[0], sizes[-1] != 0
    is_huge, beyond = (square > most**2) & moves, (square > limit**2) & moves
    square = jnp.where(is_huge, shifted, jnp.where(beyond, square, 1))
    fit = jnp.where(beyond, limit * lax.rsqrt(square), 1)
    damping = jnp.where(is_huge, shift, jnp.ones_like(square))
    # Damped term by term, or XLA would keep the sum above in memory.
    return keep_where(~moves, x, combine((fit, combine((damping, x), (damping, u)))))


@form(
    Lorentz.retract, Lorentz, stands_for=("project", "project_tangent", "norm", "inner", "to_frame")
)
def _retract_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array) -> Array:
    if is_large(x):
        return shortcut(row_steps.retract_on_hyperboloid, _step_and_lift, lorentz, x, u)
    return _step_and_lift(lorentz, x, u)


def _step_and_lift(lorentz: Lorentz, x: Array, u: Array) -> Array:
    c, time, radius = lorentz._c(x), lorentz._time(x), lorentz._radius(x)
    along, size = lorentz._normal_part(x, u * _DAMPING)
    # Two factors, usually 1, keep the step and then the point safe to square.
    most = _DAMPING * ranges.safe_to_square(x)
    guard = jnp.minimum(most / size, most / (c * time**2) / jnp.abs(along))
    guard = lax.stop_gradient(jnp.minimum(1, guard))
    # The tangent part is guard u + normal x. Forming it would take a temporary.
    normal = guard * along / _DAMPING * c * time
    frame = space_part(guard * u + (normal * radius - guard * u[..., :1]) / (time + radius) * x)
    cosh = jnp.sqrt(1 + c * fused_sums((frame**2,), ROW)[0])
    fit = lax.stop_gradient(jnp.minimum(1, ranges.largest_coordinate(x) / (cosh * time)))
    y = keep_where(size == 0, x, fit * (cosh + normal) * x + fit * (guard * u))
    return keep_where(size == 0, y, with_time(lorentz._time(y), y))


@form(factor_squares, Sphere, stands_for=("inner",))
def _squares_on_sphere(sphere: Sphere, x: Array, u: Array) -> Array:
    return fused_sums((u * u,), sphere.point_axes)[0].squeeze(sphere.point_axes)


@form(factor_squares, Lorentz, stands_for=("inner", "to_frame"))
def _squares_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array) -> Array:
    return fused_sums((lorentz.to_frame(x, u) ** 2,), ROW)[0][..., 0]


@form(Conformal.decay_update, PoincareBall, stands_for=("log", "origin"))
def _decay_in_ball(ball: PoincareBall, x: Array, fraction: Array) -> Array:
    square = ball._c(x) * row_sums(x * x)[0]
    half = fraction * series.atanh_over(jnp.where(square < 1 / 2, square, 1 - edge_gap(square)))
    share = half * series.tanh_over(half * square * half)
    return combine((-share * held_gap(square) / (1 - share * square), x))

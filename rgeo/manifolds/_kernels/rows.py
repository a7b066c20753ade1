"""An optimiser's work on a table of points, without a temporary the size of the table."""

import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import ranges
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import keep_where
from rgeo._numerics.minkowski import space_part, with_time
from rgeo._numerics.sums import ROW, dot, fused_sums
from rgeo.manifolds._conformal import Conformal
from rgeo.manifolds._factors import factor_squares
from rgeo.manifolds._forms import form
from rgeo.manifolds._gyrospace import MARGIN
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.sphere import Sphere

# Sums of a step's entries times this do not overflow.
_DAMPING = 2.0**-20


@form(Sphere.retract, Sphere, stands_for=("project", "project_tangent"))
def _retract_on_sphere(sphere: Sphere, x: Array, u: Array) -> Array:
    radius, axes = scalar(sphere.radius, x), sphere.point_axes
    along, size = fused_sums((x * (u * (_DAMPING / radius)), jnp.abs(u * _DAMPING)), axes)
    guard = _overflow_guard(size, radius)
    y = sphere._confine(x + (guard * u - guard / (_DAMPING * radius) * along * x))
    y = keep_where(size == 0, x, y)
    scale = radius / jnp.sqrt(dot(y, y, axes))
    return y * keep_where(size == 0, jnp.ones_like(scale), scale)


@form(Conformal.retract, Conformal, stands_for=("project",))
def _retract_in_ball(ball: Conformal, x: Array, u: Array) -> Array:
    (size,) = fused_sums((jnp.abs(u * _DAMPING),), ROW)
    y = keep_where(size == 0, x, x + _overflow_guard(size, ball._radius(x)) * u)
    limit = ball._radius(x) * (1 - MARGIN * epsilon(x))
    square = dot(y, y, ROW)
    beyond = (square > limit**2) & (size != 0)
    return y * jnp.where(beyond, limit / jnp.sqrt(jnp.where(beyond, square, 1)), 1)


@form(
    Lorentz.retract, Lorentz, stands_for=("project", "project_tangent", "norm", "inner", "to_frame")
)
def _retract_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array) -> Array:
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


def _overflow_guard(size: Array, radius: Array) -> Array:
    """A factor, usually 1, that makes a step safe to square, from its damped sum of magnitudes.

    It cuts only steps so long that the starting point is lost in their rounding.
    """
    return lax.stop_gradient(jnp.minimum(1, radius * (128 * _DAMPING / epsilon(size)) / size))

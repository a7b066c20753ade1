"""Geodesics on the hyperboloid: a few sums, a function of those, and one linear combination."""

import math

import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import ranges, series
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import keep_where, measure, shrinking, with_derivative_of
from rgeo._numerics.minkowski import excess, space_dot, space_sums, with_time
from rgeo._numerics.sums import combine
from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import interpolate
from rgeo.manifolds.lorentz import Lorentz

_METRIC = ("inner", "norm", "to_frame")


@form(Lorentz.exp, Lorentz, stands_for=("project", *_METRIC))
def _exp(lorentz: Lorentz, x: Array, u: Array) -> Array:
    c, radius, size, xx = lorentz._c(x), lorentz._radius(x), measure(u), space_dot(x, x)
    time, v = jnp.sqrt(1 / c + xx), size.damping * u
    rise = size.damping * u[..., :1]
    frame = v - combine((rise / (time + radius), x))
    rough, along = space_sums(frame * frame, frame * x)
    square = with_derivative_of(
        rough, _sharpen(*lax.stop_gradient((rough, along, xx, rise, radius)))
    )
    share = shrinking(square, radius * math.log(ranges.largest_coordinate(x)))
    length2 = c * share * square * share
    cosh = series.cosh(length2)
    fit = lax.stop_gradient(jnp.minimum(1, ranges.largest_coordinate(x) / (cosh * time)))
    y = combine((fit * cosh, x), (fit * series.sinh_over(length2) * share * size.damping, u))
    return keep_where(size.is_zero, x, with_time(lorentz._time(y), y))


def _sharpen(square: Array, along: Array, xx: Array, rise: Array, radius: Array) -> Array:
    """The frame's squared length, with its radial part, which cancels, set from the time."""
    inverse = lax.rsqrt(xx)
    found, radial = along * inverse, radius * rise * inverse
    across2 = square - found * found
    sharp = jnp.where(across2 > 16 * epsilon(xx) * square, across2, 0) + radial * radial
    return jnp.where(
        (xx > 4 * radius**2) & (abs(found - radial) <= 64 * epsilon(xx) * abs(rise)), sharp, square
    )


@form(Lorentz.parallel_transport, Lorentz, stands_for=_METRIC)
def _parallel_transport(lorentz: Lorentz, x: Array, y: Array, u: Array) -> Array:
    radius2, step = 1 / lorentz._c(x), y - x
    xx, yy, xy, xd, yu = space_sums(x * x, y * y, x * y, x * step, y * u)
    # ⟨y, u⟩, with the step split along x's ray and across it. It holds for any share.
    share = lax.stop_gradient(jnp.where(xx > radius2, xd / xx, 0))
    side, lag = step - share * x, excess(radius2, x, y)
    across, leftover = space_sums(side * u, side * x)
    product = across + u[..., :1] * lax.rsqrt(radius2 + xx) * (share * radius2 - lag - leftover)
    weight = product / (2 * radius2 + lag)
    along = (yu + weight * (xy + yy)) * lax.rsqrt(radius2 + yy)
    return with_time(along, u + combine((weight, x), (weight, y)))


@form(Lorentz.mobius_add, Lorentz, stands_for=("project",))
def _mobius_add(lorentz: Lorentz, x: Array, y: Array) -> Array:
    boost, times = lorentz._boost(x, y)
    fit = lax.stop_gradient(jnp.minimum(1, ranges.largest_coordinate(x) / times / (1 + abs(boost))))
    z = fit * (x + y) + combine((fit * boost, x))
    return with_time(lorentz._time(z), z)


@form(interpolate, Lorentz, stands_for=("exp", "log", "squared_dist", *_METRIC))
def _interpolate(lorentz: Lorentz, x: Array, y: Array, t: Array) -> Array:
    """A weighted sum of the ends, because a long step inwards from one end cancels."""
    length2 = lorentz._c(x) * lorentz.squared_dist(x, y)[..., None]
    near, far = (share * series.sinh_over(share**2 * length2) for share in (1 - t, t))
    return lorentz.project((near * x + far * y) / series.sinh_over(length2))

"""Geodesics of rows on a sphere: a few sums, a function of those, and one linear combination."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import series
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import keep_where, measure, shrinking
from rgeo._numerics.sums import ROW, combine, row_sums
from rgeo.manifolds._forms import form
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.sphere import Sphere, squared_angle


def holds_rows(sphere: Sphere) -> bool:
    return sphere.point_axes == ROW and sphere.subspace is None


@form(Sphere.exp, Sphere, stands_for=("project", "origin"), when=holds_rows)
def _exp(sphere: Sphere, x: Array, u: Array) -> Array:
    radius, size = scalar(sphere.radius, x), measure(u)
    share = shrinking(size.square, radius / epsilon(x))  # Past this, rounding hides the angle.
    angle2 = size.square * (share / radius) ** 2
    y = combine((series.cos(angle2), x), (series.sin_over(angle2) * share * size.damping, u))
    return keep_where(size.is_zero, x, combine((radius * lax.rsqrt(*row_sums(y * y)), y)))


@form(Sphere.log, Sphere, stands_for=("project_tangent",), when=holds_rows)
def _log(sphere: Sphere, x: Array, y: Array) -> Array:
    arc = _arc(x, y, squared_angle)
    return combine((arc.stretch, arc.chord), (-arc.stretch * arc.along, x))


@form(Sphere.squared_dist, Sphere, stands_for=("log", "inner", "project_tangent"), when=holds_rows)
def _squared_dist(sphere: Sphere, x: Array, y: Array) -> Array:
    return scalar(sphere.radius, x) ** 2 * _squared_angle(x, y)


class _Arc(NamedTuple):
    """log(x, y) is stretch (chord - along x), and log(y, x) is stretch (-sign chord - back y).

    The chord goes from `sign` times x to y, and is the shorter of the two.
    """

    chord: Array
    sign: Array
    stretch: Array
    along: Array
    back: Array
    inverse: Array  # Of the squared radius.


def _sums(x: Array, y: Array) -> Sequence[Array]:
    """|y - x|², |y + x|² and |y|² - |x|²."""
    step, total = y - x, y + x
    return row_sums(step * step, total * total, step * total)


def _arc(x: Array, y: Array, angle2: Callable[[Array, Array], Array]) -> _Arc:
    apart, together, growth = _sums(x, y)
    near, inverse, square = apart <= together, 4 / (apart + together), angle2(apart, together)
    sign = lax.select(near, jnp.ones_like(apart), -jnp.ones_like(apart))
    chord2, growth = lax.min(apart, together) * inverse, growth * inverse
    # At the antipode the chord is all rounding in the radius. A coordinate axis stands in for it.
    lost = ~near & (growth * growth >= 4 * 63 / 64 * chord2)
    first, second = x[..., :1], x[..., 1:2] if x.shape[-1] > 1 else x
    places = lax.broadcasted_iota(jnp.int32, (1,) * (x.ndim - 1) + x.shape[-1:], x.ndim - 1)
    is_second = abs(first) > abs(second)
    entry = jnp.where(is_second, second, first)
    along = jnp.where(lost, entry * inverse, sign * (growth - chord2) / 2)
    sine2 = jnp.where(lost, (1 - entry * along) * inverse, chord2 - along * along)
    small = (square < series.NEAR_ZERO) | (sine2 <= 0)
    stretch = lax.select(
        small,
        1 / series.taylor(square, series.sin_coefficient),
        lax.sqrt(jnp.where(small, 1, square / jnp.where(small, 1, sine2))),
    )
    chord = jnp.where(lost, (places == is_second.astype(jnp.int32)).astype(x.dtype), y - sign * x)
    back = jnp.where(lost, -along, -sign * (growth + chord2) / 2)
    return _Arc(chord, sign, stretch, along, back, inverse)


@jax.custom_jvp
def _squared_angle(x: Array, y: Array) -> Array:
    return squared_angle(*_sums(x, y)[:2])


@_squared_angle.defjvp
def _squared_angle_jvp(primals: tuple[Array, Array], tangents: Any) -> tuple[Array, Array]:
    (x, y), (dx, dy), value = primals, tangents, _squared_angle(*primals)
    arc = _arc(x, y, lambda *_: value)
    pulls = (arc.along * x - arc.chord) * dx + (arc.back * y + arc.sign * arc.chord) * dy
    return value, row_sums(pulls)[0] * (2 * arc.stretch * arc.inverse)

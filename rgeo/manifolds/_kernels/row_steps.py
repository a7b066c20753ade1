"""Steps of a large table on the sphere or the hyperboloid: sums, a few numbers, and one write.

Every step ends at a combination of the point x and the update u. In the names of sums, m is a
buffer. Three routes find the combination's numbers:

- `retract` takes one pass. It mends the table afterwards, if a long step has made the sums cancel.
- `additive_step` has no table to mend, so it measures the end in a second pass.
- `follow` knows the sums already, and falls back on those two passes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rgeo._numerics import ranges
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import measure, shrinking
from rgeo._numerics.minkowski import space_part, times_and_sums, with_time
from rgeo._numerics.shortcuts import checked, is_large, shortcut, unless
from rgeo._numerics.sums import row_sums
from rgeo.manifolds._forms import form
from rgeo.manifolds._kernels.row_moments import from_frame
from rgeo.manifolds._kernels.sphere import holds_rows
from rgeo.manifolds._moments import Heading, follow
from rgeo.manifolds._moves import STEP_METHODS, additive_step, chord_of_step
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.lorentz import Lorentz, decay_share
from rgeo.manifolds.sphere import Sphere

# The squared length, in radii, up to which a step's end follows from the sums without cancelling.
_SHORT = 1 / 4
_LORENTZ_METHODS = (*STEP_METHODS, "norm", "inner", "to_frame")


class _Move(NamedTuple):
    """To scale (x + of_x x + of_u u), with this time if there is one.

    A row `stays` if its update is too short to square. It keeps its bits where that is zero.
    """

    scale: Array
    of_x: Array
    of_u: Array
    stays: Array
    time: Array | None = None

    def end(self, x: Array, u: Array) -> Array:
        y = self.scale * (x + (self.of_u * u + self.of_x * x))
        return jnp.where(
            self.stays & (u == 0), x, y if self.time is None else with_time(self.time, y)
        )


def retract_on_sphere(sphere: Sphere, x: Array, u: Array) -> Array:
    move, short = _move_on_sphere(sphere, x, u)

    def mend(y: Array) -> Array:
        return y * jnp.where(short, 1, _to_radius(sphere, y))

    return unless(short, mend, move.end(x, u))


def retract_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array) -> Array:
    move, short = _move_on_hyperboloid(lorentz, x, u)

    def mend(y: Array) -> Array:
        return jnp.where(short, y, lorentz.project(y))

    return unless(short, mend, move.end(x, u))


@form(additive_step, Sphere, stands_for=STEP_METHODS, when=holds_rows)
def _add_on_sphere(sphere: Sphere, x: Array, u: Array, dtype: DTypeLike) -> Array:
    return _add(_measured_on_sphere, sphere, x, u, dtype)


@form(additive_step, Lorentz, stands_for=_LORENTZ_METHODS)
def _add_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array, dtype: DTypeLike) -> Array:
    return _add(_measured_on_hyperboloid, lorentz, x, u, dtype)


@form(follow, Sphere, stands_for=(*STEP_METHODS, "decay_update"), when=holds_rows)
def _follow_on_sphere(sphere: Sphere, x: Array, _: Array, heading: Heading) -> Array:
    (xx, xm, mm, bound), scales, radius = heading.sums, heading.scales, scalar(sphere.radius, x)
    move = _plan_on_sphere(radius, xx, scales * xm, scales * mm * scales, bound * scales == 0)
    # A buffer's squares may have underflowed, and a large rate may still move its row.
    holds = (scales * bound * scales <= _SHORT * radius**2) & (jnp.abs(scales) < _most_rate(x))
    move = checked(holds, move, lambda: _measured_on_sphere(sphere, x, scales * heading.buffer))
    return move.end(x, scales * heading.buffer) - x


@form(follow, Lorentz, stands_for=(*_LORENTZ_METHODS, "decay_update"))
def _follow_on_hyperboloid(lorentz: Lorentz, x: Array, _: Array, heading: Heading) -> Array:
    (xx, xm, mm, bound), scales = heading.sums, heading.scales
    c, radius = lorentz._c(x), lorentz._radius(x)
    pull = 0 if heading.fraction is None else -decay_share(c * xx, heading.fraction)
    along = scales * xm + pull * xx

    def update() -> Array:
        return from_frame(radius, x, xx, scales * heading.buffer + pull * x, along)

    length2 = c * (scales * mm * scales + pull * (along + scales * xm))
    bound = c * (scales * bound * scales + pull * xx * pull)
    cosh, one = jnp.sqrt(1 + length2), jnp.ones_like(xx)
    time = cosh * jnp.sqrt(radius**2 + xx) + along / radius
    stays = (heading.sums.bound * scales == 0) & (pull * xx == 0)
    holds = (bound <= _SHORT / 2) & (time < ranges.largest_coordinate(x) / 2)
    move = checked(
        holds & (jnp.abs(scales) < _most_rate(x)),
        _Move(one, length2 / (1 + cosh), one, stays, time),
        lambda: _measured_on_hyperboloid(lorentz, x, update()),
    )
    return move.end(x, update()) - x


def _damping(x: Array) -> float:
    """2⁻⁴⁴ in float32. Times it, a step from 2⁻¹⁹ to 2¹⁰⁸ can be squared. A shorter one's square
    is lost beside 1 anyway, and a longer one only has to land."""
    return 2.0 ** -(11 * jnp.finfo(x.dtype).maxexp // 32)


def _most_rate(x: Array) -> float:
    return ranges.safe_to_square_twice(x)


def _add(measured: Callable[..., _Move], m: Any, x: Array, u: Array, dtype: DTypeLike) -> Array:
    if x.dtype != dtype or x.shape != u.shape or not is_large(x):
        return chord_of_step(m, x, u, dtype)
    return shortcut(
        lambda m, x, u: measured(m, x, u).end(x, u) - x,
        lambda m, x, u: chord_of_step(m, x, u, dtype),
        *(m, x, u),
    )


def _plan_on_sphere(radius: Array, xx: Array, xu: Array, uu: Array, stays: Array) -> _Move:
    along = xu / radius**2
    square = xx + (uu + 2 * (1 - along) * xu - along * (2 - along) * xx)
    return _Move(jnp.where(stays, 1, radius / jnp.sqrt(square)), -along, jnp.ones_like(xx), stays)


def _move_on_sphere(sphere: Sphere, x: Array, u: Array) -> tuple[_Move, Array]:
    """The move, and where it is short. Elsewhere it lacks its scale."""
    radius, damping = scalar(sphere.radius, x), _damping(x)
    xx, uu, xu = row_sums(x * x, u * u, x * (u * (damping / radius)))
    move = _plan_on_sphere(radius, xx, xu * (radius / damping), uu, uu == 0)
    # A step that is too long to square has lost the starting point in its rounding, even damped.
    short, guard = (
        uu <= _SHORT * radius**2,
        jnp.where(jnp.isfinite(uu), 1, jnp.full_like(uu, 2**-20)),
    )
    of_x = -guard / (damping * radius) * xu
    return _Move(jnp.where(short, move.scale, 1), of_x, guard, move.stays), short


def _measured_on_sphere(sphere: Sphere, x: Array, u: Array) -> _Move:
    move = _move_on_sphere(sphere, x, u)[0]
    scale = move.scale * _to_radius(sphere, move.end(x, u))
    return move._replace(scale=jnp.where(move.stays, 1, scale))


def _to_radius(sphere: Sphere, y: Array) -> Array:
    size = measure(y)
    return scalar(sphere.radius, y) * lax.rsqrt(size.square) * size.damping


def _move_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array) -> tuple[_Move, Array]:
    """The move, and where it is short. Elsewhere its time has cancelled. Lengths are in radii.

    Taking from u the multiple b x that has its time leaves w, with the same tangent part. That
    part's squared length is |w|² + (⟨x, u⟩ + b)², in which nothing cancels.
    """
    c, radius, damping = lorentz._c(x), lorentz._radius(x), _damping(x)
    # The stored time stands in for the true one, which this same pass finds.
    stored = jnp.maximum(x, radius)
    w = (damping * c * stored[..., :1]) * u - (damping * c * u[..., :1]) * x
    stored, rise, xx, xw, ww = times_and_sums((stored, u), ((x, x), (x, w), (w, w)))
    stays, rise = (rise == 0) & (xw == 0) & (ww == 0), rise * (damping / radius)

    time, inverse = jnp.sqrt(1 + c * xx), radius / stored
    across = jnp.sqrt(jnp.where(jnp.isfinite(ww), ww, float(jnp.finfo(x.dtype).max))) * inverse
    size = across + jnp.abs(rise) * (time * inverse)
    normal = xw / radius * inverse + rise * (c * xx * inverse - time)
    # As in `Lorentz._normal_part`, a product that is only rounding counts as 0.
    counts = (jnp.abs(normal) > 32 * epsilon(x) * time * size) & jnp.isfinite(normal)
    normal = jnp.where(counts, normal, 0)
    # Two factors, usually 1, keep the step and then the point safe to square.
    most = ranges.safe_to_square(x)
    undamp = jnp.minimum(1 / damping, most / time / jnp.maximum(size / time, jnp.abs(normal)))
    across, rise, normal = undamp * across, undamp * rise, undamp * normal

    guess, share = rise * inverse, rise / time
    along = normal + time * rise
    across2 = across**2 + (guess - share) * (2 * along - (guess + share) * c * xx)
    length2 = jnp.maximum(across2, 0) + (normal + share) ** 2
    cosh = jnp.sqrt(1 + length2)
    fit = jnp.minimum(1, ranges.largest_coordinate(x) / (cosh * time * radius))
    of_x = length2 / (1 + cosh) + normal
    move = _Move(fit, of_x, undamp * damping, stays, radius * (time + (of_x * time + rise)))
    return move, stays | (length2 + jnp.abs(normal) <= _SHORT) & (fit == 1)


def _measured_on_hyperboloid(lorentz: Lorentz, x: Array, u: Array) -> _Move:
    move = _move_on_hyperboloid(lorentz, x, u)[0]._replace(time=None)
    size = measure(space_part(move.end(x, u)))
    fit = shrinking(size.square, ranges.largest_coordinate(x))
    time = jnp.sqrt(1 / lorentz._c(x) + fit * size.square * fit)
    return move._replace(scale=move.scale * fit * size.damping, time=time)

"""A gradient's way into a buffer, on a table of points: one pass that sums, and one that writes.

In the names of sums, x is the point, g the Euclidean gradient and m the buffer.
"""

import jax.numpy as jnp
from jax import Array

from rgeo._numerics.minkowski import space_part, space_sums, times_and_sums, with_time
from rgeo._numerics.shortcuts import checked, keeps_its_digits
from rgeo._numerics.sums import row_sums
from rgeo.manifolds._conformal import Conformal, held_gap
from rgeo.manifolds._forms import form
from rgeo.manifolds._kernels.sphere import holds_rows
from rgeo.manifolds._moments import MOMENT_METHODS, Mix, Moments, Sums, Wanted, accumulate
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.sphere import Sphere

# In radii. Beyond it, a metric's factor or a point's time magnifies what the sums have lost.
_FAR = 1024


@form(accumulate, Sphere, stands_for=MOMENT_METHODS, when=holds_rows)
def _on_sphere(sphere: Sphere, x: Array, g: Array, m: Array, mix: Mix, wanted: Wanted) -> Moments:
    inverse = scalar(sphere.radius, x) ** -2
    more = [x * x, m * m, g * m] if wanted.sums else []
    xg, xm, gg, *more = row_sums(x * g, x * m, g * g, *more)
    along, squares, sums = mix(xm, xg) * inverse, None, None
    buffer = mix(m - inverse * xm * x, gradient := g - inverse * xg * x)
    if wanted.squares:
        rest = gg - inverse * xg * xg
        squares = checked(
            keeps_its_digits(rest, gg), rest, lambda: row_sums((g - inverse * xg * x) ** 2)[0]
        )[..., 0]
    if more:
        sums = _sums_of_buffer(mix, more[0], xg, xm, gg, more[1], more[2], -along)
    return Moments(buffer, buffer, gradient, squares, sums)


@form(accumulate, Conformal, stands_for=MOMENT_METHODS)
def _in_ball(ball: Conformal, x: Array, g: Array, m: Array, mix: Mix, wanted: Wanted) -> Moments:
    xx, *more = row_sums(x * x, *[g * g] * wanted.squares)
    half_gap, squares = held_gap(ball._c(x) * xx) / 2, None
    if more:
        (gg,) = more
        squares = checked(
            jnp.isfinite(gg) & (half_gap < _FAR),
            half_gap * gg * half_gap,
            lambda: row_sums((half_gap * g) ** 2)[0],
        )[..., 0]
    buffer = mix(m, half_gap * g)
    return Moments(buffer, half_gap * buffer, half_gap * (half_gap * g), squares)


@form(accumulate, Lorentz, stands_for=MOMENT_METHODS)
def _on_hyperboloid(
    lorentz: Lorentz, x: Array, g: Array, m: Array, mix: Mix, wanted: Wanted
) -> Moments:
    """The gradient goes straight to the frame. By way of a tangent vector, it would cancel."""
    radius, pairs = lorentz._radius(x), [(m, m), (g, m)] if wanted.sums else []
    rise, xx, xg, xm, gg, *more = times_and_sums([g], [(x, x), (x, g), (x, m), (g, g), *pairs])
    time = jnp.sqrt(radius**2 + xx)
    outward = (rise + xg / (time + radius)) / radius

    def frame() -> Array:
        return space_part(g + outward * x)

    buffer, sums = mix(space_part(m), frame()), None
    squares = gg + outward * (2 * xg + outward * xx)
    squares, along = checked(
        keeps_its_digits(squares, gg + outward * xx * outward) & (time < _FAR * radius),
        [squares, mix(xm, xg + outward * xx)],
        lambda: list(space_sums(frame() ** 2, x * buffer)),
    )
    if more:
        mm, gm = more
        sums = _sums_of_buffer(mix, xx, xg, xm, gg, mm, gm, outward * mix.new)._replace(xm=along)
    velocity = from_frame(radius, x, xx, buffer, along)
    gradient = lorentz.gradient(x, g)
    return Moments(buffer, velocity, gradient, squares[..., 0] if wanted.squares else None, sums)


def from_frame(radius: Array, x: Array, xx: Array, m: Array, xm: Array) -> Array:
    """`Lorentz.from_frame`, given its sums."""
    return with_time(xm / radius, m + xm / radius / (jnp.sqrt(radius**2 + xx) + radius) * x)


def _sums_of_buffer(
    mix: Mix, xx: Array, xg: Array, xm: Array, gg: Array, mm: Array, gm: Array, share: Array
) -> Sums:
    """For the new buffer mix(m, g) + share x."""
    along = mix(xm, xg)
    bound = mix.old * mm * mix.old + mix.new * gg * mix.new + share * xx * share
    return Sums(xx, along + share * xx, bound + 2 * (mix.old * gm * mix.new + share * along), bound)

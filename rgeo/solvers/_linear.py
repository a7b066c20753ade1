"""Conjugate gradients for a linear system in one tangent space."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, add, scale
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import while_loop

Operator = Callable[[Arrays], Arrays]


class Solution(NamedTuple):
    """Where the iteration for A u = b stopped.

    Attributes:
        u: The solution so far.
        gain: How far the quadratic ⟨u, A u⟩ / 2 - ⟨b, u⟩ has fallen.
        length: The length of `u`, in the norm of the preconditioner's inverse.
        rest: The norm of b - A u.
        heading: The last direction.
        curvature: The last that was measured, along a heading of unit length.
        products: How many times A was applied.
        cut_short: Whether `heading` led to the edge of the region or, with none, was flat.
    """

    u: Arrays
    gain: Array
    length: Array
    rest: Array
    heading: Arrays
    curvature: Array
    products: Array
    cut_short: Array


class _Iteration(NamedTuple):
    """d is the heading. Products of u and d are in the norm of the preconditioner's inverse."""

    u: Arrays
    rest: Arrays
    heading: Arrays
    rest2: Array
    slope: Array
    uu: Array
    ud: Array
    dd: Array
    gain: Array
    curvature: Array
    products: Array
    cut_short: Array


def conjugate_gradients(
    space: Space,
    x: Arrays,
    operator: Operator,
    b: Arrays,
    tolerance: ArrayLike,
    most: ArrayLike,
    precondition: Operator | None = None,
    *,
    bounded: bool = False,
    flat: ArrayLike = 0,
) -> Solution:
    """Solves `operator(u) = b` until what is left of `b` has the norm `tolerance`.

    `b` is a tangent vector of about unit length, so that no square leaves the range.

    Args:
        bounded: Whether to stay within length 1, and to follow a flat heading to that edge, as
            Steihaug (1983) does; `tolerance` is then in the preconditioner's norm. Otherwise the
            iteration stops before such a heading.
        flat: The curvature, along a heading of unit length, that counts as none.
    """

    def turned(rest: Arrays) -> tuple[Arrays, Array, Array]:
        rest2 = space.inner(x, rest, rest)
        if precondition is None:
            return rest, rest2, rest2
        z = precondition(rest)
        return z, rest2, space.inner(x, rest, z)

    def step(s: _Iteration) -> _Iteration:
        image = operator(s.heading)
        curvature = space.inner(x, s.heading, image)
        # A product that is not finite leaves a step along the heading, which may still gain.
        curvature = jnp.where(jnp.isfinite(curvature), curvature, 0)
        size2 = s.dd if bounded or not precondition else space.inner(x, s.heading, s.heading)
        if bounded:
            last = (1 - s.uu) / (s.ud + jnp.sqrt(s.ud**2 + s.dd * (1 - s.uu)))
            cut_short = s.slope >= last * curvature
        else:
            last, cut_short = jnp.zeros_like(curvature), curvature <= flat * size2
        length = jnp.where(cut_short, last, s.slope / curvature)

        left = space.each("project_tangent", x, add(s.rest, -length, image))
        z, rest2, slope = turned(left)
        keep = jnp.where(cut_short, 1, slope / s.slope)
        headings = zip(s.heading, add(z, keep, s.heading), strict=True)
        return _Iteration(
            add(s.u, length, s.heading),
            left,
            [jnp.where(cut_short, *pair) for pair in headings],
            jnp.where(cut_short, s.rest2, rest2),
            slope,
            s.uu + length * (2 * s.ud + length * s.dd),
            keep * (s.ud + length * s.dd),
            slope + keep**2 * s.dd,
            s.gain + length * (s.slope - length * curvature / 2),
            curvature / size2,
            s.products + 1,
            cut_short,
        )

    def goes_on(s: _Iteration) -> Array:
        left = s.slope / slope if bounded else s.rest2
        unsolved = (left > jnp.square(tolerance)) & (s.slope > 0)
        return unsolved & ~s.cut_short & (s.products < most)

    b = space.each("project_tangent", x, b)
    z, rest2, slope = turned(b)
    zero = jnp.zeros_like(rest2)
    counts = jnp.zeros((), jnp.int32), jnp.array(False)
    first = _Iteration(scale(0, b), b, z, rest2, slope, zero, zero, slope, zero, zero, *counts)
    s = while_loop(goes_on, step, first)
    return Solution(s.u, s.gain, jnp.sqrt(s.uu), jnp.sqrt(s.rest2), s.heading, *s[-3:])


def normalized(space: Space, x: Arrays, u: Arrays) -> tuple[Arrays, Array]:
    """`u` at unit length, and its length. 0 stays 0."""
    size = space.norm(x, u)
    return scale(safe_reciprocal(size), u), size


def calibrated(
    space: Space, x: Arrays, precondition: Operator, u: Arrays
) -> tuple[Operator, Array]:
    """A preconditioner, scaled to keep the length of the unit vector `u`, and its old gain."""
    size = space.norm(x, precondition(u))
    return lambda v: scale(safe_reciprocal(size), precondition(v)), size

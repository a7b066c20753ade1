"""Hyperbolic space as the inside of a ball.

The formulas are written in the gap 1 - c|x|² and in differences of points. The usual
expansions in x·y cancel to nothing near the edge.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from rgeo._numerics import series
from rgeo._numerics.arguments import require
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import asinh_sqrt, keep_if_zero, keep_where, length, shorten
from rgeo._numerics.sums import dot, fence, fused_sums
from rgeo.manifolds._conventions import scalar
from rgeo.manifolds._steps import damped_size, overflow_guard
from rgeo.manifolds.base import Manifold, Shape

_ROW = (-1,)
# Points stay this many roundings inside the edge, so that the gap keeps its first digit.
_MARGIN = 32


@dataclasses.dataclass(frozen=True, eq=False)
class PoincareBall(Manifold):
    """Vectors with c|x|² < 1, under the metric (2 / (1 - c|x|²))² times the Euclidean one.

    `retract` adds the step, and `transport` rescales a vector so that it keeps its
    length. Points go no farther from the origin than 13.2/√c in float32 and 33.3/√c in
    float64.

    Args:
        c: The curvature is -c, with c > 0.

    Example:
        >>> ball = rgeo.PoincareBall(c=0.1)
        >>> round(float(ball.dist((0, 0), (3, 0))), 3)
        11.501
    """

    c: ArrayLike = 1.0

    leaf_fields: ClassVar[tuple[str, ...]] = ("c",)

    def __post_init__(self) -> None:
        expected = "above 0 (the curvature is -c; for one of any sign, use rgeo.Stereographic)"
        require("c", self.c, lambda c: c > 0, expected)

    def project(self, x: Array) -> Array:
        return shorten(x, self._radius(x) * (1 - _MARGIN * epsilon(x)), _ROW)

    def residual(self, x: Array) -> Array:
        """0 inside. The edge is infinitely far away, so from there on it is √c|x| ≥ 1."""
        inside = scalar(self.c, x) * dot(x, x, _ROW) < 1
        return self._as_residual(x, jnp.where(inside, 0, length(x, _ROW) / self._radius(x)))

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Points about 1/√c from the origin, in uniform directions."""
        u = jax.random.normal(key, shape, dtype)
        return self.exp(jnp.zeros_like(u), u * self._radius(u) / (2 * shape[-1] ** 0.5))

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return jnp.zeros(shape, dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return u

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return self._squeeze(fused_sums((u * v,), _ROW)[0] * (2 / self._gap(x)) ** 2)

    def gradient(self, x: Array, egrad: Array) -> Array:
        return egrad * (self._gap(x) / 2) ** 2

    def retract(self, x: Array, u: Array) -> Array:
        """`project(x + u)`, without a temporary."""
        (size,) = fused_sums((damped_size(u),), _ROW)
        y = keep_where(size == 0, x, x + overflow_guard(size, self._radius(x)) * u)
        limit = self._radius(x) * (1 - _MARGIN * epsilon(x))
        square = dot(y, y, _ROW)
        beyond = (square > limit**2) & (size != 0)
        return y * jnp.where(beyond, limit / jnp.sqrt(jnp.where(beyond, square, 1)), 1)

    def exp(self, x: Array, u: Array) -> Array:
        c, gap = scalar(self.c, x), self._gap(x)
        # Half the velocity in an orthonormal frame. At the limit the end is at the edge.
        half = shorten(u, 40 * self._radius(x) * gap, _ROW) / gap
        half2 = c * dot(half, half, _ROW)
        v = series.tanh_over(half2) * half
        # The Möbius sum of x and v, with 1 - c|v|² = 1 / cosh² taken from the length.
        denominator = gap / series.cosh(half2) ** 2 + c * dot(x + v, x + v, _ROW)
        y = x + gap * (v + c * dot(v, v, _ROW) * x) / denominator
        y = jnp.where(c * dot(x, x, _ROW) < 1, y, x + u)  # No geodesic starts outside.
        return keep_if_zero(u, x, self.project(y), _ROW)

    def log(self, x: Array, y: Array) -> Array:
        c, chord, sinh2 = scalar(self.c, x), y - x, self._squared_sinh(x, y)[..., None]
        heading = self._gap(x) * chord - c * dot(chord, chord, _ROW) * x
        return series.asinh_over(sinh2) / (self._gap(y) * jnp.sqrt(1 + sinh2)) * heading

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        """A rescaling, and the gyration: a rotation in the plane of `x` and `y`."""
        c, chord, gap_x, gap_y = scalar(self.c, x), y - x, self._gap(x), self._gap(y)

        def wedge(v: Array) -> Array:
            return c * (dot(chord, v, _ROW) * x - dot(x, v, _ROW) * chord)

        apart = c * dot(chord, chord, _ROW)
        turn = ((gap_x + gap_y + apart) * wedge(u) + 2 * wedge(wedge(u))) / (gap_x * gap_y + apart)
        return (u + turn) * (gap_y / gap_x)

    def dist(self, x: Array, y: Array) -> Array:
        return fence(2 * self._radius(x) * asinh_sqrt(self._squared_sinh(x, y)))

    def squared_dist(self, x: Array, y: Array) -> Array:
        sinh2 = self._squared_sinh(x, y)
        return 4 / scalar(self.c, x) * sinh2 * series.asinh_over(sinh2) ** 2

    def apply_update(self, x: Array, u: Array) -> Array:
        return self.retract(x, u)

    def inset(self, x: Array, dtype: DTypeLike) -> Array:
        return shorten(x, self._radius(x) * (1 - 2 * float(jnp.finfo(dtype).eps)), _ROW)

    def to_frame(self, x: Array, u: Array) -> Array:
        return u * (2 / self._gap(x))

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        return coordinates * (self._gap(x) / 2)

    def _radius(self, x: Array) -> Array:
        return 1 / jnp.sqrt(scalar(self.c, x))

    def _gap(self, x: Array) -> Array:
        """1 - c|x|², and one rounding for a point that has reached the edge."""
        return jnp.maximum(1 - self._square(x), epsilon(x) / 2)[..., None]

    def _square(self, x: Array) -> Array:
        """c|x|², without the kept axis, which would stop a CPU from vectorising."""
        return scalar(self.c, x) * self._squeeze(dot(x, x, _ROW))

    def _squared_sinh(self, x: Array, y: Array) -> Array:
        """sinh²(√c dist / 2); NaN for a point that is outside by more than rounding."""

        def gap(x: Array) -> Array:
            plain, rounding = 1 - self._square(x), epsilon(x)
            edge = jnp.where(plain < -_MARGIN * rounding, jnp.nan, rounding / 2)
            return jnp.where(plain > rounding / 2, plain, edge)

        return self._square(y - x) / (gap(x) * gap(y))

"""What the Poincaré ball and the stereographic model share.

The formulas are written in the gap 1 - c|x|² and in differences of points. The usual
expansions in x·y cancel to nothing near the edge.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics import series
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import keep_if_zero, length, shorten
from rgeo._numerics.sums import dot, fused_sums
from rgeo.manifolds._gyrospace import MARGIN, ROW, Gyrospace, edge_gap, gyrate
from rgeo.manifolds.base import Shape, as_residual


@dataclasses.dataclass(frozen=True, eq=False)
class Conformal(Gyrospace):
    """Vectors under the metric (2 / (1 - c|x|²))² times the Euclidean one."""

    def _radius(self, x: Array) -> Array:
        """The Euclidean length that points stay below."""
        return 1 / jnp.sqrt(self._c(x))

    def _tanh_over(self, z: Array) -> Array:
        return series.tanh_over(z)

    def _denominator(self, x: Array, y: Array, gap_y: Array) -> Array:
        """1 - 2c x·y + c²|x|²|y|², as a sum of positive terms."""
        return self._gap(x) * gap_y + self._square(y - x)[..., None]

    def _quotient(self, numerator: Array, denominator: Array) -> Array:
        return numerator / denominator

    def project(self, x: Array) -> Array:
        return shorten(x, self._radius(x) * (1 - MARGIN * epsilon(x)), ROW)

    def residual(self, x: Array) -> Array:
        """0 inside. An edge is infinitely far away, so from there on it is √c|x| ≥ 1."""
        outside = self._square(x)[..., None] >= 1
        beyond = jnp.maximum(1, length(x, ROW) / self._radius(x))
        return as_residual(x, jnp.where(outside, beyond, 0), self.point_axes)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return jnp.zeros(shape, dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return u

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return fused_sums((u * v,), ROW)[0] * (2 / self._gap(x)) ** 2

    def gradient(self, x: Array, egrad: Array) -> Array:
        return egrad * (self._gap(x) / 2) ** 2

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        bend = dot(x, u, ROW) * egrad + dot(egrad, u, ROW) * x - dot(egrad, x, ROW) * u
        return self.gradient(x, ehvp - 2 * self._c(x) / self._gap(x) * bend)

    def exp(self, x: Array, u: Array) -> Array:
        c, gap = self._c(x), self._gap(x)
        # Half the velocity in an orthonormal frame. At the limit the end is at the edge.
        half = shorten(u, -self._radius(x) * gap * jnp.log(epsilon(x)), ROW) / gap
        half2 = c * dot(half, half, ROW)
        v = self._tanh_over(half2) * half
        # The Möbius sum of x and v, with v's gap taken from its length: 1 / cosh².
        denominator = self._denominator(x, -v, 1 / series.cosh(jnp.where(half2 < 0, 0, half2)) ** 2)
        y = x + self._quotient(gap * (v + c * dot(v, v, ROW) * x), denominator)
        y = jnp.where(self._square(x)[..., None] < 1, y, x + u)  # No geodesic starts outside.
        return keep_if_zero(u, x, self.project(y), ROW)

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        return self.gyration(y, -x, u) * (self._gap(y) / self._gap(x))

    def mobius_add(self, x: Array, y: Array) -> Array:
        numerator = self._gap(x) * (x + y) + self._square(x + y)[..., None] * x
        return self.project(self._quotient(numerator, self._denominator(x, -y, self._gap(y))))

    def gyration(self, x: Array, y: Array, z: Array) -> Array:
        cosine = (self._gap(x) + self._gap(y) + self._square(x + y)[..., None]) / 2
        return gyrate(self._c(x), cosine, -y, x + y, z, self._denominator(x, -y, self._gap(y)))

    def decay_update(self, x: Array, fraction: Array) -> Array:
        """The chord to that point, which `retract` follows exactly."""
        u = super().decay_update(x, fraction)
        half = u / self._gap(x)
        stretch = self._tanh_over(self._c(x) * dot(half, half, ROW))
        return stretch * u / (1 + self._c(x) * stretch * dot(x, half, ROW))

    def _keep_inside(self, x: Array, dtype: DTypeLike) -> Array:
        info = jnp.finfo(dtype)
        return shorten(
            x, jnp.minimum(self._radius(x), float(info.max)) * (1 - 2 * float(info.eps)), ROW
        )

    def to_frame(self, x: Array, u: Array) -> Array:
        return u * (2 / self._gap(x))

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        return coordinates * (self._gap(x) / 2)

    def _square(self, x: Array) -> Array:
        """c|x|², without the kept axis, which would stop a CPU from vectorising."""
        return self._c(x) * dot(x, x, ROW)[..., 0]

    def _gap(self, x: Array) -> Array:
        """1 - c|x|², and one rounding for a point that has reached the edge."""
        return jnp.maximum(1 - self._square(x), epsilon(x) / 2)[..., None]

    def _squared_half_chord(self, x: Array, y: Array) -> Array:
        apart = dot(y - x, y - x, ROW)[..., 0]
        return apart / (edge_gap(self._square(x)) * edge_gap(self._square(y)))

    def _chord(self, x: Array, y: Array) -> Array:
        heading = self._gap(x) * (y - x) - self._square(y - x)[..., None] * x
        return heading / edge_gap(self._square(y))[..., None]

    def _to_hyperboloid(self, x: Array) -> tuple[Array, Array]:
        gap = edge_gap(self._square(x))[..., None]
        return 2 / gap - 1, 2 * x / gap

    def _from_hyperboloid(self, cosh: Array, sinh: Array) -> Array:
        return self.project(sinh / (1 + cosh))

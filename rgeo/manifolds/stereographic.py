"""Constant curvature of any sign."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics import ranges, series
from rgeo._numerics.arguments import require
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import direction, length, safe_reciprocal, safe_sqrt
from rgeo._numerics.sums import dot
from rgeo.manifolds._conformal import Conformal
from rgeo.manifolds._gyrospace import ROW
from rgeo.manifolds._shapes import scalar


@dataclasses.dataclass(frozen=True, eq=False)
class Stereographic(Conformal):
    """Vectors under the metric (2 / (1 + k|x|²))² times the Euclidean one.

    It is `PoincareBall(-k)` for k < 0, flat space with doubled distances for k = 0, and a
    projected sphere for k > 0. Everything is smooth in k through 0. Bachmann, Bécigneul
    and Ganea, "Constant Curvature Graph Convolutional Networks" (2020).

    Args:
        k: The curvature.

    Examples:
        >>> float(rgeo.Stereographic(k=0.0).dist((0, 0), (3, 4)))
        10.0
    """

    k: ArrayLike = -1.0

    leaf_fields: ClassVar[tuple[str, ...]] = ("k",)

    def __post_init__(self) -> None:
        require("k", self.k, jnp.isfinite, "a finite number")

    def retract(self, x: Array, u: Array) -> Array:
        """As in the ball for k ≤ 0. On the sphere it is `exp`, which can cross the pole."""
        return jnp.where(self._c(x) < 0, self.exp(x, u), super().retract(x, u))

    def decay_update(self, x: Array, fraction: Array) -> Array:
        along = fraction * self.log(x, jnp.zeros_like(x))
        return jnp.where(self._c(x) < 0, along, super().decay_update(x, fraction))

    def log(self, x: Array, y: Array) -> Array:
        """From a point to its antipode, the geodesic through the origin."""
        far, dist = self._far_dist(x, y)
        chord = self._chord(x, y)
        lost = length(chord, ROW) <= 8 * epsilon(x) * dist * self._gap(x)
        heading = direction(jnp.where(lost, -x, chord), ROW)
        return jnp.where(
            far, self.from_frame(x, dist * heading), super().log(x, jnp.where(far, x, y))
        )

    def squared_dist(self, x: Array, y: Array) -> Array:
        far, dist = self._far_dist(x, y)
        near = super().squared_dist(x, jnp.where(far, x, y))
        return jnp.where(far[..., 0], dist[..., 0] ** 2, near)

    def gyration(self, x: Array, y: Array, z: Array) -> Array:
        turned = super().gyration(x, y, z)
        # At antipodes the rotor vanishes, and rounding alone would set the length.
        stretch = length(z, ROW) * safe_reciprocal(length(turned, ROW))
        return turned * lax.stop_gradient(jnp.where(stretch > 0, stretch, 1))

    def _far_dist(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Which pairs are over a quarter turn apart, and their distance by way of the antipode."""
        cos2 = self._denominator(x, y, self._gap(y)) / (self._gap(x) * self._gap(y))
        far = cos2 < 1 / 2
        angle = jnp.pi - 2 * jnp.arcsin(safe_sqrt(jnp.where(far, cos2, 0)))
        return far, angle / jnp.sqrt(jnp.where(far, -self._c(x), 1))

    def _c(self, x: Array) -> Array:
        return -scalar(self.k, x)

    def _radius(self, x: Array) -> Array:
        """The edge for k < 0. Otherwise a length that is safe to raise to the fourth power."""
        c, longest = self._c(x), ranges.safe_to_square_twice(x)
        bounded = c > longest**-2
        free = longest / jnp.maximum(1, safe_sqrt(lax.stop_gradient(-c)))
        return jnp.where(bounded, 1 / jnp.sqrt(jnp.where(bounded, c, 1)), free)

    def _quotient(self, numerator: Array, denominator: Array) -> Array:
        """0/0 stands for the pole, which is infinitely far out in any direction."""
        pole = (self._c(numerator) < 0) & (denominator <= epsilon(numerator) ** 2)
        far = self._radius(numerator) * jnp.ones_like(numerator)
        return jnp.where(pole, far, numerator / jnp.where(pole, 1, denominator))

    def _from_hyperboloid(self, cosh: Array, sinh: Array) -> Array:
        # Past the equator 1 + cosh cancels, and is k|sinh|² / (1 - cosh).
        beyond = cosh < 0
        rest = -self._c(sinh) * dot(sinh, sinh, ROW) / (1 - jnp.where(beyond, cosh, 0))
        return self.project(self._quotient(sinh, jnp.where(beyond, rest, 1 + cosh)))

    def _tanh_over(self, z: Array) -> Array:
        return series.either_sign(series.tanh_over, series.tan_over, z)

    def _asinh_over(self, z: Array) -> Array:
        return series.either_sign(
            series.asinh_over, series.asin_over, jnp.maximum(z, epsilon(z) - 1)
        )

    def _denominator(self, x: Array, y: Array, gap_y: Array) -> Array:
        c, xx, xy = self._c(x), dot(x, x, ROW), dot(x, y, ROW)
        plain = 1 - 2 * c * xy + c**2 * xx * dot(y, y, ROW)
        # That cancels near the antipode, where this square does not.
        offset = x - c * xx * y
        spherical = jnp.where(c * xy > 1 / 2, dot(offset, offset, ROW) * safe_reciprocal(xx), plain)
        positive = jnp.maximum(spherical, (1 / ranges.safe_to_multiply(x)))
        return jnp.where(c > 0, super()._denominator(x, y, gap_y), positive)

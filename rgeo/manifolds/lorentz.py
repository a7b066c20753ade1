"""Hyperbolic space as a hyperboloid.

The Minkowski product of points at distance r from the origin cancels by a factor of
cosh² r, which in float32 leaves nothing at r = 9. So the formulas avoid it: they work
from the space coordinates, and recompute time from those.
"""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from rgeo._numerics import ranges, series
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import asinh_sqrt, cap_entries, keep_if_zero, keep_where, length
from rgeo._numerics.sums import dot, fence, fused_sums
from rgeo.manifolds._gyrospace import ROW, Gyrospace, gyrate, require_hyperbolic
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.base import Shape, as_residual, limit_length


@dataclasses.dataclass(frozen=True, eq=False)
class Lorentz(Gyrospace):
    """Vectors (t, s), time first, with t > 0 and |s|² - t² = -1/c.

    `retract` follows the geodesic, for a length of asinh(√c|u|)/√c. `transport` goes by way
    of the origin and keeps lengths. `project` keeps `s` and recomputes `t`.

    Args:
        c: The curvature is -c, with c > 0.

    Examples:
        >>> lorentz = rgeo.Lorentz()
        >>> x = lorentz.exp_origin((0, 12, 0))
        >>> float(lorentz.dist(x, x)), round(float(lorentz.dist_origin(x)), 4)
        (0.0, 12.0)
    """

    c: ArrayLike = 1.0

    leaf_fields: ClassVar[tuple[str, ...]] = ("c",)

    def __post_init__(self) -> None:
        require_hyperbolic(self.c)

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        super().validate(shape, dtype)
        if shape[-1] < 2:
            raise ValueError(
                "Lorentz needs a last axis of size 2 or more, for time and then space, but the "
                f"shape is {shape}."
            )

    def project(self, x: Array) -> Array:
        space = cap_entries(space_part(x), ranges.largest_coordinate(x), ROW)
        return with_time(self._time(space), space)

    def residual(self, x: Array) -> Array:
        """The error in time, relative to the right time."""
        time = jnp.hypot(self._radius(x), length(space_part(x), ROW))
        return as_residual(x, jnp.abs(x[..., :1] - time) / time, self.point_axes)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return self.project(jnp.zeros(shape, dtype))

    def project_tangent(self, x: Array, u: Array) -> Array:
        return self._tangent(x, u + self._c(x) * self._time(x) * self._normal_part(x, u)[0] * x)

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return dot(self._sharp_frame(x, u), self._sharp_frame(x, v), ROW)

    def gradient(self, x: Array, egrad: Array) -> Array:
        time, along = self._time(x), _space_dot(x, egrad)
        outward = self._c(x) * (egrad[..., :1] * time + along)
        return with_time((along / time + outward * (_space_dot(x, x) / time)), egrad + outward * x)

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        return self.gradient(x, ehvp) + self._c(x) * dot(x, egrad, ROW) * u

    def retract(self, x: Array, u: Array) -> Array:
        v = self.project_tangent(x, cap_entries(u, ranges.longest_step(u), ROW))
        cosh = jnp.hypot(1, self.norm(x, v)[..., None] / self._radius(x))
        return keep_if_zero(u, x, self.project(cosh * x + v), ROW)

    def exp(self, x: Array, u: Array) -> Array:
        v = limit_length(self, x, u, self._radius(x) * jnp.log(ranges.largest_coordinate(x)))
        length2 = self._c(x) * self.inner(x, v, v)[..., None]
        y = series.cosh(length2) * x + series.sinh_over(length2) * v
        return keep_if_zero(u, x, self.project(y), ROW)

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        c = self._c(x)
        lean = (
            c * self.inner(x, self._chord(x, y), u) / (2 + 2 * c * self._squared_half_chord(x, y))
        )
        return self._tangent(y, u + lean[..., None] * (x + y))

    def dist(self, x: Array, y: Array) -> Array:
        return fence(2 * self._radius(x) * asinh_sqrt(self._c(x) * self._squared_half_chord(x, y)))

    def mobius_add(self, x: Array, y: Array) -> Array:
        radius, t_x, t_y, total = self._radius(x), self._time(x), self._time(y), space_part(x + y)
        boost = t_y - radius + _space_dot(x, y) / (t_x + radius)
        # Where y nearly undoes x that cancels, and the same number follows from their sum.
        undone = _space_dot(total, y - x) / (t_x + t_y) + _space_dot(x, total) / (t_x + radius)
        boost = jnp.where(_space_dot(total, total) < _space_dot(y, y), undone, boost)
        return self.project(total + boost / radius * x)

    def gyration(self, x: Array, y: Array, z: Array) -> Array:
        c, radius = self._c(x), self._radius(x)
        # The gyration of the same points in the ball, whose gaps are known exactly.
        lift_x, lift_y = self._time(x) + radius, self._time(y) + radius
        p, q = radius * space_part(x) / lift_x, radius * space_part(y) / lift_y
        gap_x, gap_y, apart = 2 * radius / lift_x, 2 * radius / lift_y, c * dot(p + q, p + q, ROW)
        return gyrate(c, (gap_x + gap_y + apart) / 2, -q, p + q, z, gap_x * gap_y + apart)

    def decay_update(self, x: Array, fraction: Array) -> Array:
        """Longer than the geodesic, by as much as `retract` falls short."""
        radius, space = self._radius(x), space_part(x)
        sinh2 = self._c(x) * dot(space, space, ROW)
        shrink = fraction * series.asinh_over(sinh2)
        inward = self._tangent(x, -self._time(x) / radius * space)
        return shrink * series.sinh_over(shrink**2 * sinh2) * inward

    def _keep_inside(self, x: Array, dtype: DTypeLike) -> Array:
        return self.project(cap_entries(x, float(jnp.finfo(dtype).max) / 2, ROW))

    def to_frame(self, x: Array, u: Array) -> Array:
        """Parallel transport to the origin."""
        return space_part(u - u[..., :1] / (self._time(x) + self._radius(x)) * x)

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        radius = self._radius(x)
        time = _space_dot(x, coordinates) / radius
        return with_time(time, coordinates + time / (self._time(x) + radius) * x)

    def carry(self, x: Array, coordinates: Array) -> Array:
        return space_part(coordinates)

    def _c(self, x: Array) -> Array:
        return scalar(self.c, x)

    def _radius(self, x: Array) -> Array:
        return 1 / jnp.sqrt(self._c(x))

    def _time(self, x: Array) -> Array:
        return jnp.sqrt(1 / self._c(x) + _space_dot(x, x))

    def _tangent(self, x: Array, u: Array) -> Array:
        """The tangent vector with `u`'s space part."""
        return with_time(dot(space_part(x) / self._time(x), u, ROW), u)

    def _normal_part(self, x: Array, u: Array) -> tuple[Array, Array]:
        """⟨x, u⟩ / t, and the sum of `u`'s magnitudes.

        A product that is only rounding counts as 0, because far out it would swamp `u`.
        """
        terms = x * with_time(-u, u) * (1 / self._time(x))
        product, noise, size = fused_sums((terms, jnp.abs(terms), jnp.abs(u)), ROW)
        lost = jnp.abs(product) <= 16 * epsilon(x) * noise
        return keep_where(lost, jnp.zeros_like(product), product), lax.stop_gradient(size)

    def _sharp_frame(self, x: Array, u: Array) -> Array:
        """`to_frame`, with its radial part, which cancels, set from `u`'s time."""
        frame, time = self.to_frame(x, u), self._time(x)
        outward = space_part(x) / time
        return frame + (self._radius(x) * u[..., :1] / time - dot(outward, frame, ROW)) * outward

    def _squared_half_chord(self, x: Array, y: Array) -> Array:
        radius, swap = self._radius(x), self._time(x) > self._time(y)
        inner, outer = space_part(jnp.where(swap, y, x)), space_part(jnp.where(swap, x, y))
        t_in, t_out, step = self._time(inner), self._time(outer), outer - inner
        growth = dot(step, inner + outer, ROW)  # The difference of the squared lengths.

        # Near the origin: the distance in the ball, which is smooth there.
        across = step - growth / (t_in + t_out) / (t_in + radius) * inner
        near = dot(across, across, ROW) * ((t_in + radius) / (t_out + radius)) / 4

        # Away from it: a radial and an angular term, neither of which cancels.
        far = t_in > 1.5 * radius
        a, b = (jnp.sqrt(jnp.where(far, dot(s, s, ROW), 1)) for s in (inner, outer))
        sinh = jnp.where(far, growth / (a * t_out + b * t_in), 0)
        outward, cosine = inner / a, dot(inner, outer, ROW) / (a * b)
        side = step - dot(outward, step, ROW) * outward
        side = side - dot(outward, side, ROW) * outward  # What rounding left along the ray.
        acute = dot(side, side, ROW) * (a / b) / (1 + jnp.maximum(cosine, 0))
        angular = jnp.where(cosine > 0, acute, a * b * (1 - cosine)) / 2
        polar = (radius * sinh) ** 2 / (2 + 2 * jnp.sqrt(1 + sinh**2)) + angular
        return jnp.where(far, polar, near)[..., 0]

    def _chord(self, x: Array, y: Array) -> Array:
        return self._tangent(
            x, y - x - 2 * self._c(x) * self._squared_half_chord(x, y)[..., None] * x
        )

    def _on_space(self, u: Array, matrix: Array) -> Array:
        space = super()._on_space(u[..., 1:], matrix)
        return jnp.concatenate([jnp.zeros_like(space[..., :1]), space], -1)

    def _to_hyperboloid(self, x: Array) -> tuple[Array, Array]:
        return self._time(x) / self._radius(x), x[..., 1:]

    def _from_hyperboloid(self, cosh: Array, sinh: Array) -> Array:
        return self.project(jnp.concatenate([cosh, sinh], -1))


def with_time(time: Array | float, x: Array) -> Array:
    # A mask fuses with the work around it, where slicing and joining would not.
    first = lax.broadcasted_iota(jnp.int32, (1,) * (x.ndim - 1) + x.shape[-1:], x.ndim - 1) == 0
    return jnp.where(first, time, x)


def space_part(x: Array) -> Array:
    return with_time(0, x)


def _space_dot(u: Array, v: Array) -> Array:
    return fused_sums((space_part(u * v),), ROW)[0]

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
from rgeo._numerics.guards import cap_entries, keep_if_zero, keep_where, shorten
from rgeo._numerics.minkowski import excess, space_dot, space_part, space_sums, with_time
from rgeo._numerics.sums import ROW, combine, dot, fence, fused_sums, row_sums
from rgeo.manifolds._gyrospace import Gyrospace, Stretch, gyrate, require_hyperbolic
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.base import Shape, as_residual, limit_length


@dataclasses.dataclass(frozen=True, eq=False)
class Lorentz(Gyrospace):
    """Vectors (t, s), time first, with t > 0 and |s|² - t² = -1/c.

    A point of n-dimensional hyperbolic space has shape (..., n + 1). `retract` follows the
    geodesic, for a length of asinh(√c|u|)/√c. `transport` goes by way of the origin and keeps
    lengths. `project` keeps `s` and recomputes `t`.

    Args:
        c: The curvature is -c, with c > 0.

    Raises:
        ValueError: If `c` is not a finite number above 0.

    Examples:
        >>> lorentz = rgeo.Lorentz()
        >>> x = lorentz.exp_origin((0, 12, 0))
        >>> float(lorentz.dist(x, x)), round(float(lorentz.dist_origin(x)), 4)
        (0.0, 12.0)

    References:
        Nickel and Kiela, "Learning Continuous Hierarchies in the Lorentz Model of Hyperbolic
        Geometry" (2018).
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
        space = shorten(space_part(x), ranges.largest_coordinate(x))
        return with_time(self._time(space), space)

    def residual(self, x: Array) -> Array:
        """The error in time, relative to the right time; 1 or more if that is too large to use."""
        time = self._time(x)
        is_too_far = time > 4 * ranges.largest_coordinate(x)
        return as_residual(x, jnp.abs(x[..., :1] - time) / time + is_too_far, ROW)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return self.project(jnp.zeros(shape, dtype))

    def project_tangent(self, x: Array, u: Array) -> Array:
        return self._tangent(x, u + self._c(x) * self._time(x) * self._normal_part(x, u)[0] * x)

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return dot(self._sharp_frame(x, u), self._sharp_frame(x, v), ROW)

    def gradient(self, x: Array, egrad: Array) -> Array:
        time, along = self._time(x), space_dot(x, egrad)
        outward = self._c(x) * (egrad[..., :1] * time + along)
        return with_time((along / time + outward * (space_dot(x, x) / time)), egrad + outward * x)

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
        along = self.inner(x, self._chord(x, y), u)[..., None]
        return self._tangent(y, u + self._c(x) * along / (2 * self._separation(x, y)[1]) * (x + y))

    def dist(self, x: Array, y: Array) -> Array:
        return fence(self._hyperbolic_dist(self._separation(x, y)[0]))

    def mobius_add(self, x: Array, y: Array) -> Array:
        return self.project(x + y + self._boost(x, y)[0] * x)

    def gyration(self, x: Array, y: Array, z: Array) -> Array:
        c, radius = self._c(x), self._radius(x)
        # The gyration of the same points in the ball, whose gaps are known exactly.
        lift_x, lift_y = self._time(x) + radius, self._time(y) + radius
        p, q = radius * space_part(x) / lift_x, radius * space_part(y) / lift_y
        gap_x, gap_y, apart = 2 * radius / lift_x, 2 * radius / lift_y, c * dot(p + q, p + q, ROW)
        return gyrate(c, (gap_x + gap_y + apart) / 2, -q, p + q, z, gap_x * gap_y + apart)

    def decay_update(self, x: Array, fraction: Array) -> Array:
        """Longer than the geodesic, by as much as `retract` falls short."""
        xx, radius = space_dot(x, x), self._radius(x)
        share = -decay_share(self._c(x) * xx, fraction) / radius
        return with_time(share * xx, combine((share * jnp.sqrt(radius**2 + xx), x)))

    def _keep_inside(self, x: Array, dtype: DTypeLike) -> Array:
        return self.project(cap_entries(x, float(jnp.finfo(dtype).max), ROW))

    def _keep_tangent(self, x: Array, u: Array, dtype: DTypeLike) -> Array:
        """Projecting would multiply the rounding in `u`'s time by the square of `x`'s."""
        is_rounding = self._normal_part(x, u, float(jnp.finfo(dtype).eps))[0] == 0
        return jnp.where(is_rounding, self._tangent(x, u), u)

    def to_frame(self, x: Array, u: Array) -> Array:
        """Parallel transport to the origin."""
        time, radius = self._time(x), self._radius(x)
        frame = u - combine((u[..., :1] / (time + radius), x))
        # Far beyond where the dtype resolves a step, that is all rounding, and its square would
        # overflow. The radial part, which follows from the time, then stands for the whole.
        noise = jnp.where(32 * epsilon(x) * time > radius, 32 * epsilon(x), 0) * jnp.abs(u)
        radial = radius * (u[..., :1] / time) / time * x
        return space_part(keep_where(jnp.abs(frame) < noise, radial, frame))

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        radius = self._radius(x)
        time = space_dot(x, coordinates) / radius
        return with_time(time, coordinates + combine((time / (self._time(x) + radius), x)))

    def carry(self, x: Array, coordinates: Array) -> Array:
        return space_part(coordinates)

    def _c(self, x: Array) -> Array:
        return scalar(self.c, x)

    def _time(self, x: Array) -> Array:
        return jnp.sqrt(1 / self._c(x) + space_dot(x, x))

    def _tangent(self, x: Array, u: Array) -> Array:
        """The tangent vector with `u`'s space part."""
        return with_time(space_dot(combine((1 / self._time(x), x)), u), u)

    def _normal_part(self, x: Array, u: Array, rounding: float = 0) -> tuple[Array, Array]:
        """⟨x, u⟩ / t, and the sum of `u`'s magnitudes.

        A product that is only rounding counts as 0, because far out it would swamp `u`.
        """
        terms = with_time(-u[..., :1], x * u * (1 / self._time(x)))
        product, noise, size = fused_sums((terms, jnp.abs(terms), jnp.abs(u)), ROW)
        lost = jnp.abs(product) <= max(rounding, 16 * epsilon(x)) * noise
        return keep_where(lost, jnp.zeros_like(product), product), lax.stop_gradient(size)

    def _sharp_frame(self, x: Array, u: Array) -> Array:
        """`to_frame`, with its radial part, which cancels, set from `u`'s time."""
        frame, inverse = self.to_frame(x, u), 1 / self._time(x)
        outward = combine((inverse, space_part(x)))
        error = self._radius(x) * u[..., :1] * inverse - row_sums(outward * frame)[0]
        return frame + combine((error, outward))

    def _separation(self, x: Array, y: Array) -> tuple[Array, Array]:
        half2 = excess(1 / self._c(x), x, y) / 2
        return half2, 1 + self._c(x) * half2

    def _toward(self, x: Array, y: Array, stretch: Stretch) -> Array:
        half2, cosh2 = self._separation(x, y)
        factor = stretch(half2, cosh2)
        return self._tangent(x, combine((factor, y - x), (-2 * self._c(x) * half2 * factor, x)))

    def _boost(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The multiple of `x` that x ⊕ y has besides x + y, and the sum of the two times."""
        radius, total = self._radius(x), x + y
        xx, yy, xy, xs, ss = space_sums(x * x, y * y, x * y, x * total, total * total)
        t_x, t_y = jnp.sqrt(radius**2 + xx), jnp.sqrt(radius**2 + yy)
        # Where y nearly undoes x the usual form cancels, and the same follows from their sum.
        undone = ss < yy
        rest = jnp.where(undone, (ss - 2 * xs) / (t_x + t_y), t_y - radius)
        return (rest + jnp.where(undone, xs, xy) / (t_x + radius)) / radius, t_x + t_y

    def _on_space(self, u: Array, matrix: Array) -> Array:
        space = super()._on_space(u[..., 1:], matrix)
        return jnp.concatenate([jnp.zeros_like(space[..., :1]), space], -1)

    def _to_hyperboloid(self, x: Array) -> tuple[Array, Array]:
        return self._time(x) / self._radius(x), x[..., 1:]

    def _from_hyperboloid(self, cosh: Array, sinh: Array) -> Array:
        return self.project(jnp.concatenate([cosh, sinh], -1))


def decay_share(sinh2: Array, fraction: Array) -> Array:
    """`Lorentz.decay_update` is, in the frame, minus this share of the point's space part."""
    shrink = fraction * series.asinh_over(sinh2)
    return shrink * series.sinh_over(shrink**2 * sinh2)

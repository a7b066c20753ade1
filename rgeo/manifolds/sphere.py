"""The sphere."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from rgeo._numerics import ranges, series
from rgeo._numerics.arguments import is_traced, require_positive
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import (
    cap_entries,
    direction,
    keep_if_zero,
    length,
    safe_sqrt,
)
from rgeo._numerics.polar import polar
from rgeo._numerics.sums import Axes, dot
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.base import Manifold, Shape, as_residual


@dataclasses.dataclass(frozen=True, eq=False)
class Sphere(Manifold):
    """Vectors of a fixed length, of shape (..., d) unless `axis` says otherwise.

    `retract` steps and normalises, and `transport` projects.

    Args:
        axis: The axis, or tuple of axes, that the length is taken over.
        radius: That length.
        subspace: An n by k matrix. Points are kept in the span of its columns, which must
            be independent.

    Raises:
        ValueError: If `radius` is not a finite number above 0, the axes are not distinct integers,
            or `subspace` has dependent columns or comes with several axes.

    Examples:
        >>> sphere = rgeo.Sphere()
        >>> round(float(sphere.dist((1, 0), (0, 1))), 4)
        1.5708

    References:
        Boumal, "An Introduction to Optimization on Smooth Manifolds" (2023).
    """

    axis: int | tuple[int, ...] = -1
    radius: ArrayLike = 1.0
    subspace: ArrayLike | None = None

    leaf_fields: ClassVar[tuple[str, ...]] = ("radius", "subspace")

    def __post_init__(self) -> None:
        require_positive(radius=self.radius)
        if isinstance(self.axis, list):
            object.__setattr__(self, "axis", tuple(self.axis))
        axes = self.point_axes
        if not axes or not all(isinstance(a, int) for a in axes) or len(set(axes)) < len(axes):
            raise ValueError(
                f"axis must be an integer or a tuple of distinct ones, but it is {self.axis!r}."
            )
        if self.subspace is None:
            return
        if len(axes) > 1:
            raise ValueError(f"A subspace needs a single axis, but axis is {self.axis!r}.")
        if not is_traced(self.subspace):
            basis = np.array(self.subspace, float)
            if basis.ndim < 2 or np.any(np.linalg.matrix_rank(basis) < max(1, basis.shape[-1])):
                raise ValueError(
                    "subspace must be a matrix with independent columns, but this array of "
                    f"shape {basis.shape} is not."
                )
            object.__setattr__(self, "subspace", basis)

    @property
    def point_axes(self) -> Axes:
        return self.axis if isinstance(self.axis, tuple) else (self.axis,)

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        super().validate(shape, dtype)
        if self.subspace is not None and shape[self.point_axes[0]] != jnp.shape(self.subspace)[0]:
            raise ValueError(
                f"This Sphere's subspace holds vectors of size {jnp.shape(self.subspace)[0]}, "
                f"but the shape is {shape}."
            )

    def project(self, x: Array) -> Array:
        unit = direction(self._confine(x), self.point_axes)
        empty = jnp.all(unit == 0, self.point_axes, keepdims=True)
        return jnp.where(empty, self.origin(x.shape, x.dtype), scalar(self.radius, x) * unit)

    def residual(self, x: Array) -> Array:
        radius, axes = scalar(self.radius, x), self.point_axes
        error = jnp.abs(length(x, axes) - radius) + length(x - self._confine(x), axes)
        return as_residual(x, error / radius, self.point_axes)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """The first coordinate axis; with a subspace, the axis nearest to it, projected."""
        nearest = self._confine(self._best_axis(self._reach(jnp.zeros(shape, dtype))))
        return scalar(self.radius, nearest) * direction(nearest, self.point_axes)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return self._confine(u - dot(x, u, self.point_axes) / scalar(self.radius, x) ** 2 * x)

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        bend = dot(x, egrad, self.point_axes) / scalar(self.radius, x) ** 2
        return self.gradient(x, ehvp - bend * u)

    def retract(self, x: Array, u: Array) -> Array:
        v = cap_entries(u, ranges.safe_to_square(u), self.point_axes)
        return keep_if_zero(u, x, self.project(x + self.project_tangent(x, v)), self.point_axes)

    def exp(self, x: Array, u: Array) -> Array:
        radius, axes = scalar(self.radius, x), self.point_axes
        v = cap_entries(u, radius / epsilon(x), axes)  # Past this, rounding hides the angle.
        angle2 = dot(v / radius, v / radius, axes)
        y = self.project(series.cos(angle2) * x + series.sin_over(angle2) * v)
        return keep_if_zero(u, x, y, axes)

    def log(self, x: Array, y: Array) -> Array:
        """From a point to its antipode, the geodesic that sets out along a coordinate axis."""
        radius, axes = scalar(self.radius, x), self.point_axes
        apart, together = (dot(chord, chord, axes) for chord in (x - y, x + y))
        near, angle2 = apart <= together, squared_angle(apart, together)
        # Both chords have y's tangent part, and the shorter one holds it without cancellation.
        chord = jnp.where(near, y - x, y + x)
        across = self.project_tangent(x, chord)
        lost = length(across, axes) <= 8 * epsilon(x) * length(chord, axes)
        any_way = self._best_axis(self._reach(x) - (x / radius) ** 2)
        heading = direction(self.project_tangent(x, jnp.where(lost, any_way, across)), axes)
        short = across / series.sin_over(jnp.where(near, angle2, 0))
        return jnp.where(near, short, radius * safe_sqrt(angle2) * heading)

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        radius, axes = scalar(self.radius, x), self.point_axes
        v = self.log(x, y) / radius
        angle2 = dot(v, v, axes)
        turn = series.sin_over(angle2 / 4) ** 2 / 2 * v + series.sin_over(angle2) * x / radius
        return self.project_tangent(y, u - dot(v, u, axes) * turn)

    def squared_dist(self, x: Array, y: Array) -> Array:
        return scalar(self.radius, x) ** 2 * _squared_angle(self, x, y)

    def decay_update(self, x: Array, fraction: Array) -> Array:
        return jnp.zeros_like(x)

    def _basis(self, x: Array) -> Array:
        return polar(jnp.asarray(self.subspace, x.dtype))

    def _confine(self, u: Array) -> Array:
        """The part of `u` in the subspace."""
        if self.subspace is None:
            return u
        basis, (axis,) = self._basis(u), self.point_axes
        return jnp.moveaxis(jnp.moveaxis(u, axis, -1) @ basis @ basis.T, -1, axis)

    def _reach(self, x: Array) -> Array:
        """How much of each coordinate axis lies in the subspace, shaped like `x`."""
        if self.subspace is None:
            return jnp.ones_like(x)
        (axis,) = self.point_axes
        reach = jnp.sum(self._basis(x) ** 2, -1)
        return jax.lax.broadcast_in_dim(reach, x.shape, (axis % x.ndim,))

    def _best_axis(self, scores: Array) -> Array:
        """For each point, the first coordinate axis with the highest score."""
        last = tuple(range(-len(self.point_axes), 0))
        scores = jnp.moveaxis(scores, self.point_axes, last)
        size = math.prod(scores.shape[last[0] :])
        best = jnp.argmax(scores.reshape(*scores.shape[: last[0]], size), -1)
        unit = jax.nn.one_hot(best, size, dtype=scores.dtype).reshape(scores.shape)
        return jnp.moveaxis(unit, last, self.point_axes)


def squared_angle(apart: Array, together: Array) -> Array:
    """From |x - y|² and |x + y|², by tan(angle / 2) = |x - y| / |x + y|."""
    near = apart <= together
    ratio = jnp.where(near, apart, together) / jnp.where(near, together, apart)
    least = 4 * ratio * series.atan_over(ratio) ** 2
    return jnp.where(near, least, (jnp.pi - safe_sqrt(least)) ** 2)


@jax.custom_jvp
def _squared_angle(sphere: Sphere, x: Array, y: Array) -> Array:
    return squared_angle(*(dot(chord, chord, sphere.point_axes) for chord in (x - y, x + y)))


@_squared_angle.defjvp
def _squared_angle_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """By `log`, which picks a geodesic at the antipode."""
    (sphere, x, y), (_, dx, dy) = primals, tangents
    pulls = jnp.sum(sphere.log(x, y) * dx + sphere.log(y, x) * dy, sphere.point_axes, keepdims=True)
    return _squared_angle(*primals), -2 * pulls / scalar(sphere.radius, x) ** 2

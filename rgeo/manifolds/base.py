"""The manifold interface."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.dtypes import widen
from rgeo._numerics.guards import keep_if_zero, length, rescaling, safe_sqrt
from rgeo._numerics.sums import Axes, dot
from rgeo.manifolds._conventions import apply_conventions, storable
from rgeo.manifolds._pytree import Value

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Manifold(Value):
    """A Riemannian manifold: a pytree of pure functions on plain arrays.

    Trailing axes are one point, leading axes are a batch, and every method broadcasts.
    `x` and `y` are points. `u` and `v` are tangent vectors, shaped like the point. An
    operation that a manifold lacks raises `NotImplementedError`.

    A subclass that inherits its metric from the space around it needs `point_axes`,
    `project` and `project_tangent`. One with its own metric adds `inner` and `gradient`.
    """

    allows_complex: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        apply_conventions(cls)

    @property
    def point_axes(self) -> Axes:
        """The axes that make up one point."""
        return (-1,)

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        """Raises `ValueError` unless an array of this shape and dtype can hold points."""
        name = type(self).__name__
        rank = max((axis + 1 if axis >= 0 else -axis for axis in self.point_axes), default=0)
        if len(shape) < rank:
            raise ValueError(
                f"{name} needs an array of rank {rank} or more, but the shape is {shape}. "
                "Reshape it, or choose another manifold."
            )
        if not jnp.issubdtype(dtype, jnp.inexact if self.allows_complex else jnp.floating):
            raise ValueError(
                f"{name} cannot hold dtype {jnp.dtype(dtype)}. "
                "Cast it to a floating-point dtype such as float32."
            )

    # Points

    def project(self, x: Array) -> Array:
        """The point of the manifold nearest to the array `x`."""
        raise self._lacks("project")

    def residual(self, x: Array) -> Array:
        """How far each point is off, relative to its size; infinite if it is not finite."""
        nearest = self.project(x)
        size = jnp.maximum(length(x, self.point_axes), length(nearest, self.point_axes))
        return self._as_residual(
            x, length(x - nearest, self.point_axes) / jnp.where(size > 0, size, 1)
        )

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Random points, uniform on a compact manifold. `shape` is the whole array's."""
        return self.project(jax.random.normal(key, shape, dtype))

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """The manifold's base point, repeated to fill `shape`."""
        raise self._lacks("origin")

    # Tangent vectors

    def project_tangent(self, x: Array, u: Array) -> Array:
        """The part of the array `u` that is tangent at `x`."""
        raise self._lacks("project_tangent")

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """The metric at `x`: one number per point."""
        return self._squeeze(dot(u, v, self.point_axes))

    def norm(self, x: Array, u: Array) -> Array:
        """The length of `u` in the metric at `x`, with gradient 0 at `u = 0`."""
        scale = rescaling(u, self.point_axes)
        return safe_sqrt(self.inner(x, u * scale, u * scale)) / self._squeeze(scale)

    def gradient(self, x: Array, egrad: Array) -> Array:
        """The Riemannian gradient, from the Euclidean one."""
        if self._defines("inner"):
            raise self._lacks("gradient", "A manifold that defines inner must define it too.")
        return self.project_tangent(x, egrad)

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        """The Riemannian Hessian on `u`, from the Euclidean gradient and Hessian on `u`."""
        x, egrad, ehvp, u = jnp.broadcast_arrays(x, egrad, ehvp, u)
        v, change = jax.jvp(self.gradient, (x, egrad), (u, ehvp))

        def metric(x: Array, u: Array, v: Array) -> Array:
            return jnp.sum(self.inner(x, u, v))

        def drift(along: Array, u: Array, v: Array) -> Array:
            return jax.jvp(lambda x: metric(x, u, v), (x,), (along,))[1]

        def koszul(w: Array) -> Array:
            """The inner product of `w` with the derivative of the gradient along `u`."""
            return metric(x, change, w) + (drift(u, v, w) + drift(v, u, w) - drift(w, u, v)) / 2

        return self.gradient(x, jnp.conj(jax.grad(koszul)(jnp.zeros_like(u))))

    # The fast pair

    def retract(self, x: Array, u: Array) -> Array:
        """Steps from `x` along `u`, agreeing with `exp` to first order at least."""
        return keep_if_zero(u, x, self.project(x + u), self.point_axes)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        """Moves `u` from the tangent space at `x` to the one at `y`."""
        return self.from_frame(y, self.carry(y, self.to_frame(x, u)))

    # The exact operations

    def exp(self, x: Array, u: Array) -> Array:
        """Where the geodesic from `x` with velocity `u` is at time 1."""
        raise self._lacks("exp", "retract approximates it.")

    def log(self, x: Array, y: Array) -> Array:
        """The velocity of a shortest geodesic that goes from `x` to `y` in time 1."""
        raise self._lacks("log")

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        """Moves `u` along the geodesic from `x` to `y` without turning or stretching it."""
        raise self._lacks("parallel_transport", "transport approximates it.")

    def dist(self, x: Array, y: Array) -> Array:
        """The geodesic distance, with gradient 0 at equal points."""
        if not (self._defines("squared_dist") or self._defines("log")):
            raise self._lacks("dist")
        return safe_sqrt(self.squared_dist(x, y))

    def squared_dist(self, x: Array, y: Array) -> Array:
        """The squared geodesic distance, which is smooth at equal points."""
        if self._defines("log"):
            u = self.log(x, y)
            return self.inner(x, u, u)
        if self._defines("dist"):
            return self.dist(x, y) ** 2
        raise self._lacks("squared_dist")

    # What optimisers ask. The defaults suit most manifolds.

    def apply_update(self, x: Array, u: Array) -> Array:
        """Retracts along the tangent part of any array `u`, leaving no drift behind."""
        y = self.retract(x, self.project_tangent(x, u))
        return keep_if_zero(u, x, self.project(y), self.point_axes)

    def additive_update(self, x: Array, u: Array) -> Array:
        """What to add to `x`, in its dtype, to arrive at `apply_update(x, u)`."""
        y = storable(self, x, self.apply_update(widen(x), u))
        return (y - widen(x)).astype(x.dtype)

    def inset(self, x: Array, dtype: DTypeLike) -> Array:
        """Moves `x` far enough from any boundary that rounding to `dtype` cannot cross it."""
        return x

    def to_frame(self, x: Array, u: Array) -> Array:
        """The coordinates in which a buffer holds the tangent vector `u`."""
        return u

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        """The inverse of `to_frame`."""
        return coordinates

    def carry(self, x: Array, coordinates: Array) -> Array:
        """Makes coordinates that were taken at some earlier point valid at `x`."""
        return self.project_tangent(x, coordinates)

    @property
    def needs_previous_point(self) -> bool:
        """Whether buffers move by a `transport` of the manifold's own, not by `carry`."""
        return self._defines("transport")

    def factor_squares(self, x: Array, u: Array) -> Array:
        """The squared length of each part of `u` that adaptive methods scale as a whole."""
        return self.inner(x, u, u)

    def scale_factors(self, u: Array, scales: Array) -> Array:
        """Multiplies each such part by its number."""
        return u * jnp.expand_dims(scales, self.point_axes)

    def _squeeze(self, numbers: Array) -> Array:
        return jnp.squeeze(numbers, self.point_axes)

    def _as_residual(self, x: Array, error: Array) -> Array:
        """Drops `error`'s kept axes, and makes it infinite where anything is not finite."""
        finite = jnp.all(jnp.isfinite(x), self.point_axes, keepdims=True) & ~jnp.isnan(error)
        return self._squeeze(jnp.where(finite, error, jnp.inf))

    def _defines(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Manifold, name)

    def _lacks(self, operation: str, advice: str = "") -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {operation}. {advice}".strip())


apply_conventions(Manifold)

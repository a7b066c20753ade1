"""The manifold interface."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rgeo._numerics.guards import keep_if_zero, length, rescaling, safe_sqrt
from rgeo._numerics.sums import Axes, dot
from rgeo.manifolds._calling import apply_conventions
from rgeo.manifolds._forms import Function, overrides
from rgeo.manifolds._pytree import Value
from rgeo.manifolds._shapes import Shape


def missing(advice: str = "") -> Callable[[Function], Function]:
    """Marks an operation that has no formula here, and gives its error a message."""

    def mark(stub: Function) -> Function:
        @functools.wraps(stub)
        def refuse(manifold: "Manifold", *args: Any) -> Any:
            raise lacks(manifold, stub.__name__, advice)

        vars(refuse)["is_missing"] = True
        return cast(Function, refuse)

    return mark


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

    # Facts of shape and dtype

    @property
    def point_axes(self) -> Axes:
        """The axes that make up one point."""
        return (-1,)

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        """Raises `ValueError` unless an array of this shape and dtype can hold points."""
        name = self._name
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

    def _axes(self, shape: Shape) -> Axes:
        """`point_axes` in an array of this shape, for manifolds on which they depend on it."""
        return self.point_axes

    @property
    def _default_dtype(self) -> DTypeLike:
        """What `random` and `origin` make when no dtype is given."""
        return float

    @property
    def _has_boundary(self) -> bool:
        return False

    def _keep_inside(self, x: Array, dtype: DTypeLike) -> Array:
        """Moves `x` far enough from any boundary that rounding to `dtype` cannot cross it."""
        return x

    def _keep_tangent(self, x: Array, u: Array, dtype: DTypeLike) -> Array:
        """Mends a tangent vector that was rounded to `dtype`, where that matters."""
        return u

    @property
    def _name(self) -> str:
        return type(self).__name__

    # Points

    @missing()
    def project(self, x: Array) -> Array:
        """The point of the manifold nearest to the array `x`."""
        raise NotImplementedError

    def residual(self, x: Array) -> Array:
        """How far each point is off, relative to its size; infinite if it is not finite."""
        nearest, axes = self.project(x), self.point_axes
        size = jnp.maximum(length(x, axes), length(nearest, axes))
        return as_residual(x, length(x - nearest, axes) / jnp.where(size > 0, size, 1), axes)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Random points, uniform on a compact manifold. `shape` is the whole array's."""
        return self.project(jax.random.normal(key, shape, dtype))

    @missing()
    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """The manifold's base point, repeated to fill `shape`."""
        raise NotImplementedError

    # Tangent vectors

    @missing()
    def project_tangent(self, x: Array, u: Array) -> Array:
        """The part of the array `u` that is tangent at `x`."""
        raise NotImplementedError

    def random_tangent(self, key: Array, x: Array) -> Array:
        """A tangent vector that is standard normal in the metric at `x`."""
        if defines(self, "inner") and not defines(self, "from_frame"):
            raise lacks(self, "random_tangent", "It needs an orthonormal from_frame.")
        return self.from_frame(x, self.carry(x, standard_normal(key, x)))

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """The metric at `x`: one number per point."""
        return dot(u, v, self.point_axes)

    def norm(self, x: Array, u: Array) -> Array:
        """The length of `u` in the metric at `x`, with gradient 0 at `u = 0`."""
        scale = rescaling(u, self._axes(u.shape))
        return safe_sqrt(self.inner(x, u * scale, u * scale)) / scale.squeeze(self._axes(u.shape))

    def gradient(self, x: Array, egrad: Array) -> Array:
        """The Riemannian gradient, from the Euclidean one."""
        if defines(self, "inner"):
            raise lacks(self, "gradient", "A manifold that defines inner must define it too.")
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

    @missing("retract approximates it.")
    def exp(self, x: Array, u: Array) -> Array:
        """Where the geodesic from `x` with velocity `u` is at time 1."""
        raise NotImplementedError

    @missing()
    def log(self, x: Array, y: Array) -> Array:
        """The velocity of a shortest geodesic that goes from `x` to `y` in time 1."""
        raise NotImplementedError

    @missing("transport approximates it.")
    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        """Moves `u` along the geodesic from `x` to `y` without turning or stretching it."""
        raise NotImplementedError

    def geodesic_flow(self, x: Array, u: Array) -> tuple[Array, Array]:
        """`exp(x, u)`, and the geodesic's velocity there."""
        y, v = jax.jvp(lambda u: self.exp(x, u), (u,), (u,))
        return y, self.project_tangent(y, v)

    def dist(self, x: Array, y: Array) -> Array:
        """The geodesic distance, with gradient 0 at equal points."""
        if not (defines(self, "squared_dist") or defines(self, "log")):
            raise lacks(self, "dist")
        return safe_sqrt(self.squared_dist(x, y))

    def squared_dist(self, x: Array, y: Array) -> Array:
        """The squared geodesic distance, which is smooth at equal points."""
        if defines(self, "log"):
            u = self.log(x, y)
            return self.inner(x, u, u)
        if defines(self, "dist"):
            return self.dist(x, y) ** 2
        raise lacks(self, "squared_dist")

    def decay_update(self, x: Array, fraction: Array) -> Array:
        """The update that moves `x` this fraction of the way to the origin; 0 if compact."""
        return fraction * self.log(x, self.origin(x.shape, x.dtype))

    # The frame: coordinates for tangent vectors

    def to_frame(self, x: Array, u: Array) -> Array:
        """The coordinates in which a buffer holds `u`: orthonormal ones, if it is defined."""
        return u

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        """The inverse of `to_frame`."""
        return coordinates

    def carry(self, x: Array, coordinates: Array) -> Array:
        """Makes coordinates that were taken at some earlier point valid at `x`."""
        return self.project_tangent(x, coordinates)


apply_conventions(Manifold)


def defines(manifold: Manifold, method: str) -> bool:
    """Whether the manifold has a version of its own, and not `Manifold`'s default."""
    return overrides(manifold, Manifold, (method,))


def lacks(manifold: Manifold, operation: str, advice: str = "") -> NotImplementedError:
    return NotImplementedError(f"{manifold._name} has no {operation}. {advice}".strip())


def as_residual(x: Array, error: Array, axes: Axes) -> Array:
    """`error`, made infinite for each point in which anything is not finite."""
    return jnp.where(
        jnp.all(jnp.isfinite(x), axes, keepdims=True) & ~jnp.isnan(error), error, jnp.inf
    )


def limit_length(manifold: Manifold, x: Array, u: Array, longest: Array | float) -> Array:
    """`u`, cut to the length `longest` in the metric where it is longer."""
    scale = rescaling(u, manifold.point_axes)
    size = jnp.expand_dims(manifold.norm(*lax.stop_gradient((x, u * scale))), manifold.point_axes)
    long = size > longest * scale
    return jnp.where(long, u * scale * lax.stop_gradient(jnp.where(long, longest / size, 0)), u)


def standard_normal(key: Array, like: Array) -> Array:
    """Noise with variance 1 along each real direction."""
    noise = jax.random.normal(key, like.shape, like.dtype)
    return noise * 2**0.5 if jnp.iscomplexobj(like) else noise


def require_manifold(owner: str, manifold: object) -> None:
    if not isinstance(manifold, Manifold):
        raise ValueError(f"{owner} needs a manifold such as Sphere(), not {manifold!r}.")


def require_metric(metric: str, known: tuple[str, ...]) -> None:
    if metric not in known:
        raise ValueError(
            f"metric must be one of {', '.join(map(repr, known))}, but it is {metric!r}."
        )

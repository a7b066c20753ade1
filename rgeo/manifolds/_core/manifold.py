"""The manifold interface.

Users call and override the public methods. The private ones from "What optimisers build their steps
from" on are what the rest of the package may call besides, under headings that say who does. Those
before it are for `manifolds/` alone, and other code asks the functions of `shapes.py`, or `has`.
Each has a default that is built on the public methods, or that refuses, so a user's subclass needs
none of them. `operations.py` gives their calling conventions.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rgeo._backend.dtypes import drift_tolerance, landing_tolerance, round_to
from rgeo._backend.shortcuts import everywhere
from rgeo._backend.sums import Axes, dot
from rgeo._numerics.guards import keep_if_zero, length, rescaling, safe_sqrt
from rgeo.manifolds._core.calling import apply_conventions
from rgeo.manifolds._core.operations import (
    CONSTRUCTORS,
    FACTORS,
    GRADIENT_METHODS,
    KEY,
    OPERATIONS,
    SHAPED_LIKE_POINTS,
    STATIC,
    STEP_METHODS,
)
from rgeo.manifolds._core.pairs import by_rows
from rgeo.manifolds._core.pytree import Value
from rgeo.manifolds._core.shapes import Shape, has_boundary, storable
from rgeo.manifolds._core.traits import Trait

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type["Manifold"])

# Below this residual an array stands for the nearest point: it was saved with few digits, or is a
# parameter that added updates keep close to its manifold. Above it, it is some other kind of data.
LARGEST_DRIFT = 0.1
_BUILT_IN: set[type] = set()


def missing(advice: str = "") -> Callable[[Function], Function]:
    """Marks an operation that has no formula here, and gives its error a message."""

    def mark(stub: Function) -> Function:
        @functools.wraps(stub)
        def refuse(manifold: "Manifold", *args: Any) -> Any:
            raise lacks(manifold, stub.__name__.lstrip("_"), advice)

        vars(refuse)["is_missing"] = True
        return cast(Function, refuse)

    return mark


def iterative(method: Function) -> Function:
    """Marks a method that is a search, which is slow and may fail."""
    vars(method)["is_iterative"] = True
    return method


def built_in(cls: Class) -> Class:
    """Marks one of rgeo's geometries, as the class that `_is_overridden` compares with."""
    _BUILT_IN.add(cls)
    return cls


@dataclasses.dataclass(frozen=True, eq=False)
class Manifold(Value):
    """A Riemannian manifold: a pytree of pure functions on plain arrays.

    Trailing axes are one point, leading axes are a batch, and every method broadcasts. Shapes are
    written `(..., *point)`, where `point` is one point's shape, such as `(d,)` on a sphere. `x` and
    `y` are points. `u` and `v` are tangent vectors: velocities of a point that stays on the
    manifold, shaped like it. The metric measures their lengths, and a geodesic is a path that is
    locally shortest in it.

    These conventions hold for every method that does not say otherwise. `u` and `v` are tangent at
    `x`. Points and tangent vectors, whether given or returned, have the shape `(..., *point)`. A
    length, an inner product or a residual is one number for each point, of shape `(...)`. Arrays
    that cannot hold points of one shape, or that do not broadcast, raise `ValueError`. So does a
    constructor, if a number is not finite or an argument is not as its class describes. An
    operation that a manifold lacks raises `NotImplementedError`.

    A subclass that inherits its metric from the space around it needs `point_axes`, `project` and
    `project_tangent`. One with its own metric adds `inner` and `gradient`.

    Examples:
        >>> class Balanced(rgeo.Manifold):  # Vectors whose entries sum to 0.
        ...     def project(self, x):
        ...         return x - x.mean(-1, keepdims=True)
        ...
        ...     def project_tangent(self, x, u):
        ...         return self.project(u)
        >>> Balanced().retract((1, -1), (2, 0))
        Array([ 2., -2.], dtype=float32)

    References:
        Boumal, "An Introduction to Optimization on Smooth Manifolds" (2023).
    """

    allows_complex: ClassVar[bool] = False
    _traits: ClassVar[Trait] = Trait(0)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Checks, broadcasts and compiles the arguments of each operation that `cls` defines."""
        super().__init_subclass__(**kwargs)
        apply_conventions(cls)

    def _is_overridden(self, *methods: str) -> bool:
        """Whether a user's class has its own version of one of these.

        A method that does their work itself asks this first, and then calls them instead.
        """
        ours = next((cls for cls in type(self).__mro__ if cls in _BUILT_IN), Manifold)
        return overrides(self, ours, methods)

    def _provides(self, name: str, searches: bool) -> bool:
        """Whether the class defines this operation, or the methods that its default is built on."""
        method = getattr(type(self), name)
        needs = OPERATIONS[name].needs if name in OPERATIONS else ((),)
        if hasattr(method, "is_missing"):
            return False
        if hasattr(method, "is_iterative") and not searches:
            # It gives way to a subclass's own formula for what it is made from.
            sources = [getattr(type(self), need) for group in needs for need in group]
            return any(not hasattr(source, "is_iterative") for source in sources)
        return defines(self, name) or any(
            all(defines(self, need) and self._provides(need, searches) for need in group)
            for group in needs
        )

    # Facts of shape and dtype

    @property
    def point_axes(self) -> Axes:
        """The axes that make up one point. Negative ones count from the end.

        Examples:
            >>> rgeo.Stiefel().point_axes
            (-2, -1)
        """
        return (-1,)

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        """Checks that an array of this shape and dtype can hold points.

        Args:
            shape: The whole array's shape, batch axes included.
            dtype: The array's dtype.

        Raises:
            ValueError: If it cannot.

        Examples:
            >>> rgeo.Sphere().validate((10, 3), "float32")
        """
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
        """Moves any array `x` onto the manifold: to the nearest point, or as its class describes.

        Raises:
            NotImplementedError: If a subclass does not define it.

        Examples:
            >>> print(jax.device_get(rgeo.Sphere().project((3, 4))).round(2))
            [0.6 0.8]
        """
        raise NotImplementedError

    def residual(self, x: Array) -> Array:
        """How far each point of any array `x` is off the manifold, relative to its size.

        It is infinite for a point that is not finite. On an open set such as a ball, it is 0 inside
        and 1 or more from the edge on.

        Examples:
            >>> float(rgeo.Sphere().residual((1, 0)))
            0.0
        """
        nearest, axes = self.project(x), self.point_axes
        size = jnp.maximum(length(x, axes), length(nearest, axes))
        return as_residual(x, length(x - nearest, axes) / jnp.where(size > 0, size, 1), axes)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Random points, which are uniform on a compact manifold without an edge.

        In the hyperbolic and stereographic models they are about 1 from the origin, or one radius
        of curvature if that is less.

        Args:
            shape: The whole array's shape, batch axes included.
            dtype: The result's dtype. The default is JAX's default float, or complex where the
                manifold needs it.

        Examples:
            >>> rgeo.Sphere().random(jax.random.key(0), (5, 3)).shape
            (5, 3)
        """
        return self.project(jax.random.normal(key, shape, dtype))

    @missing()
    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """The manifold's base point, repeated to fill `shape`.

        Args:
            shape: The whole array's shape, batch axes included.
            dtype: The result's dtype, with the same default as in `random`.

        Raises:
            NotImplementedError: If the manifold has no base point.

        Examples:
            >>> rgeo.Lorentz().origin((3,))
            Array([1., 0., 0.], dtype=float32)
        """
        raise NotImplementedError

    # Tangent vectors

    @missing()
    def project_tangent(self, x: Array, u: Array) -> Array:
        """The part of any array `u` that is tangent at `x`.

        Raises:
            NotImplementedError: If a subclass does not define it.

        Examples:
            >>> rgeo.Sphere().project_tangent((1, 0), (2, 3))
            Array([0., 3.], dtype=float32)
        """
        raise NotImplementedError

    def random_tangent(self, key: Array, x: Array) -> Array:
        """A tangent vector that is standard normal in the metric at `x`.

        Raises:
            NotImplementedError: If a subclass defines `inner` but not `from_frame`.

        Examples:
            >>> float(abs(rgeo.Sphere().random_tangent(jax.random.key(0), (1, 0))[0]))
            0.0
        """
        if defines(self, "inner") and not defines(self, "from_frame"):
            raise lacks(self, "random_tangent", "It needs an orthonormal from_frame.")
        return self.from_frame(x, self.carry(x, standard_normal(key, x)))

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """The metric: the inner product of two tangent vectors at `x`.

        Examples:
            >>> float(rgeo.PoincareBall().inner((0, 0), (1, 0), (1, 0)))
            4.0
        """
        return dot(u, v, self.point_axes)

    def norm(self, x: Array, u: Array) -> Array:
        """The length of `u` in the metric at `x`, with gradient 0 at `u = 0`.

        Examples:
            >>> float(rgeo.PoincareBall().norm((0, 0), (3, 4)))
            10.0
        """
        scale = rescaling(u, self._axes(u.shape))
        return safe_sqrt(self.inner(x, u * scale, u * scale)) / scale.squeeze(self._axes(u.shape))

    def gradient(self, x: Array, egrad: Array) -> Array:
        """The Riemannian gradient: the tangent vector at `x` along which a function rises fastest.

        Args:
            egrad: A function's Euclidean gradient at `x`, shaped like points. For complex points,
                it is the conjugate of what `jax.grad` gives.

        Raises:
            NotImplementedError: If a subclass defines `inner` but not this.

        Examples:
            >>> rgeo.PoincareBall().gradient((0, 0), (4, 8))
            Array([1., 2.], dtype=float32)
        """
        if defines(self, "inner"):
            raise lacks(self, "gradient", "A manifold that defines inner must define it too.")
        return self.project_tangent(x, egrad)

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        """The Riemannian Hessian on `u`: how the Riemannian gradient changes along it.

        Args:
            egrad: A function's Euclidean gradient at `x`, shaped like points. For complex points,
                it is the conjugate of what `jax.grad` gives.
            ehvp: The derivative of `egrad` along `u`, shaped like points.

        Returns:
            Tangent vectors at `x`.

        Examples:
            >>> rgeo.PoincareBall().hessian((0, 0), (0, 0), (4, 8), (1, 0))
            Array([1., 2.], dtype=float32)
        """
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
        """Steps from `x` along `u` and stays on the manifold, as optimisers do.

        It agrees with `exp` to first order at least, and usually costs less. A zero step returns
        `x` bit for bit.

        Examples:
            >>> print(jax.device_get(rgeo.Sphere().retract((1, 0), (0, 0.75))).round(2))
            [0.8 0.6]
        """
        return keep_if_zero(u, x, self.project(x + u), self.point_axes)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        """Moves `u` from the tangent space at `x` to the one at `y`, as optimisers do.

        It is a cheap stand-in for `parallel_transport`, and may turn or shorten the vector.

        Examples:
            >>> rgeo.PoincareBall().transport((0, 0), (0.5, 0), (0, 4))
            Array([0., 3.], dtype=float32)
        """
        return self.from_frame(y, self.carry(y, self.to_frame(x, u)))

    # The exact operations

    @missing("retract approximates it.")
    def exp(self, x: Array, u: Array) -> Array:
        """The exponential map: where the geodesic from `x` with velocity `u` is at time 1.

        Raises:
            NotImplementedError: If the manifold has no formula for it.

        Examples:
            >>> rgeo.Euclidean().exp((1, 2), (3, 4))
            Array([4., 6.], dtype=float32)
        """
        raise NotImplementedError

    @missing()
    def log(self, x: Array, y: Array) -> Array:
        """The inverse of `exp`: the velocity at `x` of a shortest geodesic to `y` in time 1.

        Raises:
            NotImplementedError: If the manifold has no formula for it.

        Examples:
            >>> rgeo.Euclidean().log((1, 2), (4, 6))
            Array([3., 4.], dtype=float32)
        """
        raise NotImplementedError

    @missing("transport approximates it.")
    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        """Moves `u` along the geodesic from `x` to `y` without turning or stretching it.

        Raises:
            NotImplementedError: If the manifold has no formula for it.

        Examples:
            >>> rgeo.PoincareBall().parallel_transport((0, 0), (0.5, 0), (0, 4))
            Array([0., 3.], dtype=float32)
        """
        raise NotImplementedError

    def geodesic_flow(self, x: Array, u: Array) -> tuple[Array, Array]:
        """The pair of `exp(x, u)` and the geodesic's velocity there.

        Raises:
            NotImplementedError: If the manifold has no `exp`.

        Examples:
            >>> [a.tolist() for a in rgeo.Euclidean().geodesic_flow((1, 2), (3, 4))]
            [[4.0, 6.0], [3.0, 4.0]]
        """
        y, v = jax.jvp(lambda u: self.exp(x, u), (u,), (u,))
        return y, self.project_tangent(y, v)

    def dist(self, x: Array, y: Array) -> Array:
        """The length of a shortest path between two points, with gradient 0 at equal ones.

        Raises:
            NotImplementedError: If the manifold has no formula for it.

        Examples:
            >>> round(float(rgeo.Sphere().dist((1, 0), (0, 1))), 4)
            1.5708
        """
        if not (defines(self, "squared_dist") or defines(self, "log")):
            raise lacks(self, "dist")
        return safe_sqrt(self.squared_dist(x, y))

    def squared_dist(self, x: Array, y: Array) -> Array:
        """The square of `dist`, which is smooth at equal points.

        Raises:
            NotImplementedError: If the manifold has no formula for it.

        Examples:
            >>> float(rgeo.Euclidean(ndim=1).squared_dist((0, 0), (3, 4)))
            25.0
        """
        if defines(self, "log"):
            u = self.log(x, y)
            return self.inner(x, u, u)
        if defines(self, "dist"):
            return self.dist(x, y) ** 2
        raise lacks(self, "squared_dist")

    def decay_update(self, x: Array, fraction: Array) -> Array:
        """Weight decay: the step for `retract` that moves `x` part of the way to the origin.

        It is 0 on a compact manifold without an edge.

        Args:
            fraction: The share of the way to go: one number for all points.

        Raises:
            NotImplementedError: If a subclass has neither its own, nor `log` and `origin`.

        Examples:
            >>> rgeo.Euclidean().decay_update((2, 4), 0.5)
            Array([-1., -2.], dtype=float32)
        """
        return fraction * self.log(x, self.origin(x.shape, x.dtype))

    # The frame: coordinates for tangent vectors

    def to_frame(self, x: Array, u: Array) -> Array:
        """The coordinates in which an optimiser's buffer holds `u`.

        The default is `u` itself. A manifold that defines its own makes them orthonormal. On the
        built-in manifolds they are shaped like points.

        Examples:
            >>> rgeo.PoincareBall().to_frame((0, 0), (1, 2))
            Array([2., 4.], dtype=float32)
        """
        return u

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        """The inverse of `to_frame`: the tangent vector at `x` that has these coordinates.

        Args:
            coordinates: What `to_frame` or `carry` gave at `x`, in the shape that they gave.

        Examples:
            >>> rgeo.PoincareBall().from_frame((0, 0), (2, 4))
            Array([1., 2.], dtype=float32)
        """
        return coordinates

    def carry(self, x: Array, coordinates: Array) -> Array:
        """Makes coordinates that were taken at some earlier point valid at `x`.

        Args:
            coordinates: What `to_frame` gave at any point. The result has the same shape.

        Examples:
            >>> rgeo.Sphere().carry((1, 0), (2, 3))
            Array([0., 3.], dtype=float32)
        """
        return self.project_tangent(x, coordinates)

    # What optimisers build their steps from

    def accumulate(
        self, x: Array, egrad: Array, buffer: Array, old: Array, new: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Carries a momentum buffer to `x`, and mixes the Riemannian gradient into it.

        This is all the geometry in the `update` of Adam and of momentum SGD. The default calls
        `gradient`, `carry`, the frame and `inner` in turn. A manifold overrides it where those can
        share their sums or factorisations. Results that an optimiser leaves unused cost nothing.

        Args:
            egrad: The Euclidean gradient at `x`, of the same shape.
            buffer: What `to_frame` gave at an earlier point, of the same shape.
            old: The buffer's weight: one number, or one for each point, with its axes at size 1.
            new: The gradient's weight, shaped like `old`.

        Returns:
            The new buffer, the tangent vector that it stands for, the Riemannian gradient, and the
            gradient's squared length: one number for each point, or each factor of a product.

        Examples:
            >>> buffer, _, _, square = rgeo.Sphere().accumulate((1, 0), (5, 4), (1, 2), 0.5, 0.5)
            >>> buffer.tolist(), float(square)
            ([0.0, 3.0], 16.0)
        """
        gradient = self.gradient(x, egrad)
        buffer = old * self.carry(x, buffer) + new * self.to_frame(x, gradient)
        return buffer, self.from_frame(x, buffer), gradient, self._factor_squares(x, gradient)

    def _take_step(self, x: Array, u: Array) -> Array:
        """Retracts along the tangent part of any array `u`, leaving no drift behind."""
        if Trait.RETRACTS_ANY_ARRAY in self._traits and not self._is_overridden(*STEP_METHODS):
            return self.retract(x, u)
        y = self.retract(x, self.project_tangent(x, u))
        return keep_if_zero(u, x, self.project(y), self._axes(y.shape))

    def _additive_step(self, x: Array, u: Array, dtype: DTypeLike) -> Array:
        """What to add to `x`, which is stored in `dtype`, to arrive where `_take_step` does."""
        step, rounding = rounded_chord(self, x, u, dtype), float(jnp.finfo(dtype).eps)
        # The sum cancels where a value shrinks a lot, and may then round onto an edge. In half
        # precision it can leave any set that is not compact. Such a step is shortened.
        if not has_boundary(self) and (Trait.COMPACT in self._traits or x.dtype == dtype):
            return step
        for shorter in (1 - 4 * rounding, 1 / 2, 0):
            residual = self.residual(round_to(x + step, dtype))
            inside = residual < (1 if has_boundary(self) else landing_tolerance(dtype))
            rest = round_to(shorter * step, dtype) if shorter else 0 * u
            step = jnp.where(jnp.expand_dims(inside, self._axes(x.shape)), step, rest)
        return step

    def _way_back(self, x: Array, dtype: DTypeLike, limit: Array) -> Array:
        """What to add to `x`, which an added update has left slightly off, to be on the manifold.

        It is 0 within the rounding of `dtype`, which `x` is stored in. It is NaN from a residual of
        `limit` on, which is at most 1. It is NaN too where `x` is off by `LARGEST_DRIFT` in a way
        that adding a tangent vector cannot cause, since `x` must then have come from elsewhere.
        """
        held, axes = lax.stop_gradient(x), self._axes(x.shape)
        residual = jnp.expand_dims(self.residual(held), axes)
        is_on = residual <= drift_tolerance(dtype)
        if has_boundary(self):  # A tangent step in a convex set leaves it only across the edge.
            limit = jnp.minimum(limit, LARGEST_DRIFT)

        def way() -> Array:
            y = self.project(x)
            is_shrunken = length(held, axes) < (1 - LARGEST_DRIFT) * length(y, axes)
            is_shrunken &= residual >= landing_tolerance(dtype)
            return jnp.where(is_on, 0, jnp.where((residual < limit) & ~is_shrunken, y - x, jnp.nan))

        return lax.cond(everywhere(is_on), lambda: jnp.zeros_like(x), way)

    def _restored(self, x: Array, dtype: DTypeLike, limit: Array) -> Array:
        """The end of `_way_back`."""
        return x + self._way_back(x, dtype, limit)

    @property
    def _tolerates_drift(self) -> bool:
        """Whether gradients and frames are the same slightly off the manifold as on it."""
        return Trait.TOLERATES_DRIFT in self._traits and not self._is_overridden(*GRADIENT_METHODS)

    def _position(self, x: Array) -> Array:
        """What `lift` passes as `params`, so that weight decay on it pulls to the origin.

        It is -log(x, origin) in frame coordinates, plus the part of `x` that is not tangent.
        """
        if not has(self, "decay_update", x):
            return x
        inward = decay_velocity(self, x, jnp.ones((), x.real.dtype))
        return x - self.carry(x, x) - self.to_frame(x, inward)

    def _factor_squares(self, x: Array, u: Array) -> Array:
        """The squared length of each factor of `u`: each part that Adam scales as a whole.

        Most points are one factor. A product has those of all its manifolds, along a last axis.
        """
        return self.inner(x, u, u)

    def _factor_norms(self, x: Array, u: Array) -> Array:
        """The roots of `_factor_squares`, found so that they do not overflow where those do."""
        return self.norm(x, u)

    def _scale_factors(self, u: Array, scales: Array) -> Array:
        """Multiplies each factor of `u` by its number."""
        return u * jnp.expand_dims(scales, self._axes(u.shape)).astype(u.dtype)

    @missing("Its points are not orthonormal matrices.")
    def _landing_step(
        self, x: Array, egrad: Array, rate: Array, attraction: Array, max_defect: Array
    ) -> Array:
        """What to add to `x`, which is near the manifold, to descend and stay near."""
        raise NotImplementedError

    @missing("Its points are not orthonormal matrices.")
    def _spectral_direction(self, x: Array, u: Array, tolerance: Array, max_steps: Array) -> Array:
        """The tangent vector of spectral norm 1 that has the largest `inner` with `u`."""
        raise NotImplementedError

    @missing("Its points are not orthonormal matrices.")
    def _orthogonalize(self, x: Array, u: Array) -> Array:
        """About `_spectral_direction`, by a fixed number of matrix products."""
        raise NotImplementedError

    # What solvers build on

    def _transport_along(self, x: Array, u: Array, y: Array, v: Array) -> Array:
        """Moves `v` from `x` to `y`, the end of the step `u`, which may bounce off an edge."""
        return self.transport(x, y, v)

    def _held_back(self, x: Array, u: Array, y: Array) -> Array:
        """The part of the step `u` from `x` to `y` that a closed edge has stopped."""
        return jnp.zeros_like(u)

    @missing("An l1 weight needs Euclidean, Sphere or Stiefel.")
    def _shrink(self, x: Array, egrad: Array, weights: Array, rates: Array) -> tuple[Array, Array]:
        """A proximal gradient step under an l1 penalty, for each unit of rate, and its end.

        Lengths are those of the surrounding space, and a curved point takes the largest of its
        rates. At a rate of 0 the step is the opposite of the least subgradient, so it vanishes just
        where `x` is stationary.
        """
        raise NotImplementedError

    # What averages and statistics build on

    def _interpolate(self, x: Array, y: Array, t: Array) -> Array:
        """The geodesic from `x` to `y` at time `t`."""
        return self.exp(x, t.astype(x.dtype) * self.log(x, y))

    def _approach(self, x: Array, y: Array, share: Array) -> Array:
        """Goes this share of the way along the geodesic, or the chord if there is no `log`."""
        if has(self, "_interpolate", x):
            return self._interpolate(x, y, share)
        return self.project(x + share.astype(x.dtype) * (y - x))

    def _pair_dists(self, x: Array, y: Array, exact: bool) -> Array:
        """`dist` for shapes (..., n, 1, *point) and (..., 1, m, *point), in memory of order nm."""
        return by_rows(self, self.dist, x, y)

    def _pair_squares(self, x: Array, y: Array, exact: bool) -> Array:
        """The same for `squared_dist`."""
        return by_rows(self, self.squared_dist, x, y)


apply_conventions(Manifold)


def has(manifold: Manifold, name: str, x: Array | None = None, *, iterative: bool = False) -> bool:
    """Whether the manifold has the operation of this name.

    Given points `x`, it also finds out an override that only raises `NotImplementedError`.
    What rests on a search counts only with `iterative`, so that no step comes to depend on one.
    """
    if not manifold._provides(name, iterative):
        return False
    try:
        if x is not None and name not in CONSTRUCTORS:
            _attempt.eval_shape(name, manifold, x)
    except NotImplementedError:
        return False
    return True


@jax.jit(static_argnums=0)
def _attempt(name: str, manifold: Manifold, x: Array) -> Any:
    examples = dict.fromkeys(SHAPED_LIKE_POINTS, x) | {KEY: jax.random.key(0), STATIC: x.dtype}
    kinds = OPERATIONS[name].arguments
    if FACTORS in kinds:
        examples[FACTORS] = manifold._factor_squares(x, x)
    return getattr(manifold, name)(*(examples.get(kind, 1.0) for kind in kinds))


def overrides(manifold: Manifold, cls: type, methods: tuple[str, ...]) -> bool:
    """Whether `manifold` has another version than `cls` of one of these methods."""
    return any(getattr(type(manifold), name) is not getattr(cls, name) for name in methods)


def defines(manifold: Manifold, method: str) -> bool:
    """Whether the manifold has a version of its own, and not `Manifold`'s default."""
    return overrides(manifold, Manifold, (method,))


def lacks(manifold: Manifold, operation: str, advice: str = "") -> NotImplementedError:
    return NotImplementedError(f"{manifold._name} has no {operation}. {advice}".strip())


def as_residual(x: Array, error: Array, axes: Axes) -> Array:
    """`error`, made infinite for each point in which anything is not finite."""
    is_finite = jnp.all(jnp.isfinite(x), axes, keepdims=True) & ~jnp.isnan(error)
    return jnp.where(is_finite, error, jnp.inf)


def rounded_chord(manifold: Manifold, x: Array, u: Array, dtype: DTypeLike) -> Array:
    """From `x` to the end of the step `u`, as `dtype` holds it."""
    return round_to(storable(manifold, x, manifold._take_step(x, u), dtype) - x, dtype)


def limit_length(manifold: Manifold, x: Array, u: Array, longest: Array | float) -> Array:
    """`u`, cut to the length `longest` in the metric where it is longer."""
    scale = rescaling(u, manifold.point_axes)
    size = jnp.expand_dims(manifold.norm(*lax.stop_gradient((x, u * scale))), manifold.point_axes)
    long = size > longest * scale
    return jnp.where(long, u * scale * lax.stop_gradient(jnp.where(long, longest / size, 0)), u)


def decay_velocity(manifold: Manifold, x: Array, fraction: Array) -> Array:
    """The part of `decay_update` that is linear in `fraction`: the velocity for `exp`."""
    start = jnp.zeros_like(fraction)
    return jax.jvp(lambda f: manifold.decay_update(x, f), (start,), (fraction,))[1]


@jax.jit
def covector(manifold: Manifold, x: Array, u: Array) -> Array:
    """A Euclidean gradient whose Riemannian gradient is the tangent vector `u`."""
    slope = jax.grad(lambda v: jnp.sum(manifold.inner(x, u, v)))(jnp.zeros_like(u))
    return jnp.conj(slope)


def standard_normal(key: Array, like: Array) -> Array:
    """Noise with variance 1 along each real direction."""
    noise = jax.random.normal(key, like.shape, like.dtype)
    return noise * 2**0.5 if jnp.iscomplexobj(like) else noise


def require_manifold(owner: str, manifold: object) -> None:
    if not isinstance(manifold, Manifold):
        raise ValueError(f"{owner} needs a manifold such as Sphere(), not {manifold!r}.")

"""A manifold whose optimisers follow geodesics."""

import dataclasses
from typing import ClassVar

from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.sums import Axes
from rgeo.manifolds.base import Manifold, Shape


@dataclasses.dataclass(frozen=True, eq=False)
class Exact(Manifold):
    """`manifold`, with `exp` for `retract` and `parallel_transport` for `transport`.

    An optimiser with a momentum buffer then stores the previous point too, and needs a
    manifold that has `parallel_transport`.

    Example:
        >>> y = rgeo.Exact(rgeo.Sphere()).retract((1, 0), (0, jnp.pi))
        >>> round(float(y[0]), 6)
        -1.0
    """

    manifold: Manifold

    leaf_fields: ClassVar[tuple[str, ...]] = ("manifold",)

    def __post_init__(self) -> None:
        if not isinstance(self.manifold, Manifold):
            raise ValueError(f"Exact needs a manifold such as Sphere(), not {self.manifold!r}.")

    def retract(self, x: Array, u: Array) -> Array:
        return self.manifold.exp(x, u)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        return self.manifold.parallel_transport(x, y, u)

    @property
    def point_axes(self) -> Axes:
        return self.manifold.point_axes

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        self.manifold.validate(shape, dtype)

    def project(self, x: Array) -> Array:
        return self.manifold.project(x)

    def residual(self, x: Array) -> Array:
        return self.manifold.residual(x)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return self.manifold.random(key, shape, dtype)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return self.manifold.origin(shape, dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return self.manifold.project_tangent(x, u)

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return self.manifold.inner(x, u, v)

    def gradient(self, x: Array, egrad: Array) -> Array:
        return self.manifold.gradient(x, egrad)

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        return self.manifold.hessian(x, egrad, ehvp, u)

    def exp(self, x: Array, u: Array) -> Array:
        return self.manifold.exp(x, u)

    def log(self, x: Array, y: Array) -> Array:
        return self.manifold.log(x, y)

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        return self.manifold.parallel_transport(x, y, u)

    def dist(self, x: Array, y: Array) -> Array:
        return self.manifold.dist(x, y)

    def squared_dist(self, x: Array, y: Array) -> Array:
        return self.manifold.squared_dist(x, y)

    def inset(self, x: Array, dtype: DTypeLike) -> Array:
        return self.manifold.inset(x, dtype)

    def factor_squares(self, x: Array, u: Array) -> Array:
        return self.manifold.factor_squares(x, u)

    def scale_factors(self, u: Array, scales: Array) -> Array:
        return self.manifold.scale_factors(u, scales)

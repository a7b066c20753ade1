"""Flat space."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.guards import keep_where
from rgeo._numerics.sums import Axes
from rgeo.manifolds.base import Manifold, Shape, as_residual


@dataclasses.dataclass(frozen=True, eq=False)
class Euclidean(Manifold):
    """Unconstrained real or complex arrays.

    Args:
        ndim: How many trailing axes make one point. With 0 each element is a point, and
            optimisers equal optax's. With 1, Adam keeps one second moment a row.

    Raises:
        ValueError: If `ndim` is not an integer that is 0 or more.

    Examples:
        >>> float(rgeo.Euclidean(ndim=1).dist((0, 0), (3, 4)))
        5.0
    """

    ndim: int = 0

    allows_complex: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.ndim, int) or self.ndim < 0:
            raise ValueError(f"ndim must be an integer that is 0 or more, but it is {self.ndim!r}.")

    @property
    def point_axes(self) -> Axes:
        return tuple(range(-self.ndim, 0))

    def project(self, x: Array) -> Array:
        return x

    def residual(self, x: Array) -> Array:
        return as_residual(x, jnp.zeros((), x.real.dtype), self.point_axes)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return jnp.zeros(shape, dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return u

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        return ehvp

    def exp(self, x: Array, u: Array) -> Array:
        return keep_where(u == 0, x, x + u)  # The sum alone would turn -0.0 into 0.0.

    def retract(self, x: Array, u: Array) -> Array:
        return self.exp(x, u)

    def log(self, x: Array, y: Array) -> Array:
        return y - x

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        return u

    def dist(self, x: Array, y: Array) -> Array:
        return self.norm(x, y - x)

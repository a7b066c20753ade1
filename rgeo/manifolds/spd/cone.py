"""What does not depend on the metric."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.definite import indefiniteness, keep_definite, make_definite, stretch
from rgeo._numerics.guards import largest
from rgeo._numerics.linalg import (
    MATRIX,
    adjoint,
    cholesky_pair,
    identities,
    symmetric,
)
from rgeo._numerics.matrix_functions import exp_symmetric
from rgeo.manifolds._square import SquareDomain
from rgeo.manifolds.base import Shape, as_residual


class Cone(SquareDomain):
    """The set of positive-definite matrices, and a retraction that never leaves it."""

    metric: ClassVar[str]
    allows_complex: ClassVar[bool] = True

    @property
    def _name(self) -> str:
        return f"SPD(metric={self.metric!r})"

    def project(self, x: Array) -> Array:
        return make_definite(x)

    def residual(self, x: Array) -> Array:
        """The relative asymmetry, plus 1 for a matrix that is not definite by a few roundings."""
        return as_residual(x, asymmetry(x, adjoint(x)) + indefiniteness(x), self.point_axes)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Exponentials of symmetric Gaussian matrices with eigenvalues in about (-1, 1)."""
        s = symmetric(jax.random.normal(key, shape, dtype)) / (2 * shape[-1]) ** 0.5
        return symmetric(exp_symmetric(s))

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return identities(shape, dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return symmetric(u)

    def retract(self, x: Array, u: Array) -> Array:
        """x + u + u x⁻¹ u / 2."""
        y = stretch(*cholesky_pair(x), symmetric(u))
        return self._end_step(x, u, y)

    def _keep_inside(self, x: Array, dtype: DTypeLike) -> Array:
        return keep_definite(x, dtype)


def asymmetry(x: Array, mirrored: Array) -> Array:
    size = largest(x, MATRIX)
    return largest(x / 2 - mirrored / 2, MATRIX) / jnp.where(size > 0, size, 1)

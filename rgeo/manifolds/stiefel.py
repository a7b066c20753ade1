"""Matrices with orthonormal columns or rows."""

import dataclasses

from jax import Array

from rgeo._numerics.linalg import MATRIX, adjoint
from rgeo._numerics.polar import gram, mix
from rgeo._numerics.sums import dot
from rgeo.manifolds._orthonormal import Orthonormal, rotate
from rgeo.manifolds.base import Manifold, require_metric, standard_normal


@dataclasses.dataclass(frozen=True, eq=False)
class Stiefel(Orthonormal):
    """Tall matrices with orthonormal columns, or wide ones with orthonormal rows.

    Entries are real or complex. `retract` is the polar factor of `x + u`, and `transport`
    projects. `log`, `dist` and `parallel_transport` have no closed form.

    Args:
        metric: "euclidean" is the Frobenius inner product. "canonical" gives half that
            weight to rotations within the span of `x`.

    Examples:
        >>> x = rgeo.Stiefel().random(jax.random.key(0), (5, 2))
        >>> bool(jnp.allclose(x.T @ x, jnp.eye(2), atol=1e-6))
        True
    """

    metric: str = "euclidean"

    def __post_init__(self) -> None:
        require_metric(self.metric, ("euclidean", "canonical"))

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        if self.metric == "euclidean":
            return dot(u, v, MATRIX)
        return dot(u, v, MATRIX) - dot(gram(x, u), gram(x, v), MATRIX) / 2

    def gradient(self, x: Array, egrad: Array) -> Array:
        if self.metric == "euclidean":
            return self.project_tangent(x, egrad)
        return egrad - mix(x, adjoint(gram(x, egrad)))

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        if self.metric == "euclidean":
            return super().hessian(x, egrad, ehvp, u)
        return Manifold.hessian(self, x, egrad, ehvp, u)

    def random_tangent(self, key: Array, x: Array) -> Array:
        u = self.project_tangent(x, standard_normal(key, x))
        return u if self.metric == "euclidean" else u + (2**0.5 - 1) * mix(x, gram(x, u))

    def _geodesic(self, x: Array, u: Array) -> Array:
        if self.metric == "euclidean":
            return super()._geodesic(x, u)
        return rotate(x, u - mix(x, gram(x, u)) / 2)

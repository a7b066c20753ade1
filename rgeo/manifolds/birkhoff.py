"""Doubly stochastic matrices."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import keep_if_zero
from rgeo._numerics.linalg import MATRIX, adjoint, from_diagonal, identity_like, matmul, solve
from rgeo._numerics.sums import dot
from rgeo.manifolds._square import SquareDomain
from rgeo.manifolds.base import Shape, as_residual, limit_length
from rgeo.manifolds.simplex import make_positive


@dataclasses.dataclass(frozen=True, eq=False)
class Birkhoff(SquareDomain):
    """Positive square matrices whose rows and columns sum to 1, under the Fisher metric.

    `exp`, `log`, `dist` and `parallel_transport` have no closed form. Douik and Hassibi,
    "Manifold Optimization Over the Set of Doubly Stochastic Matrices" (2019).

    Examples:
        >>> x = rgeo.Birkhoff().project(jnp.array([[4.0, 1.0], [1.0, 4.0]]))
        >>> round(float(x[0, 0]), 6)
        0.8
    """

    def project(self, x: Array) -> Array:
        """Rescales rows and columns, after raising entries that are not positive."""
        return _balance(x, rounds=200)

    def residual(self, x: Array) -> Array:
        errors = jnp.maximum(jnp.abs(_row_sums(x) - 1), jnp.abs(_column_sums(x) - 1))
        return as_residual(x, jnp.max(errors + (x <= 0), MATRIX, keepdims=True), self.point_axes)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Balanced log-normal entries."""
        return self.project(jnp.exp(jax.random.normal(key, shape, dtype) / 2))

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return jnp.full(shape, 1 / shape[-1], dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        """Subtracts x ∘ (a 1ᵀ + 1 bᵀ), with `a` and `b` such that every sum is 0."""
        shares, size = x / _row_sums(x), x.shape[-1]
        u = u - shares * _row_sums(u)
        # What is left for b is a Laplacian system. Its diagonal, summed from the other
        # entries, does not cancel near a permutation; the ridge covers a graph in pieces.
        links = matmul(adjoint(shares), x) * (1 - identity_like(x))
        degrees = links.sum(-1) * (1 + 4 * epsilon(x)) + epsilon(x) ** 2
        laplacian = from_diagonal(degrees) - links + degrees.mean(-1)[..., None, None] / size
        b = adjoint(solve(laplacian, adjoint(_column_sums(u))))
        return u - x * (b - _row_sums(shares * b))

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return dot(self.to_frame(x, u), self.to_frame(x, v), MATRIX)

    def gradient(self, x: Array, egrad: Array) -> Array:
        return self.project_tangent(x, x * egrad)

    def retract(self, x: Array, u: Array) -> Array:
        """Steps in √x, so that an entry that reaches 0 bounces, and balances."""
        start = jnp.where(x <= 0, epsilon(x), x)
        root = (
            jnp.sqrt(start) + self.to_frame(start, limit_length(self, start, u, 1 / epsilon(x))) / 2
        )
        return keep_if_zero(u, x, _balance(root**2, rounds=4), MATRIX)

    def decay_update(self, x: Array, fraction: Array) -> Array:
        """Along the straight line, as there is no `log`."""
        return fraction * (self.origin(x.shape, x.dtype) - x)

    def _keep_inside(self, x: Array, dtype: DTypeLike) -> Array:
        return jnp.maximum(x, float(jnp.finfo(dtype).tiny))

    def to_frame(self, x: Array, u: Array) -> Array:
        return u / jnp.sqrt(x)

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        return coordinates * jnp.sqrt(x)

    def carry(self, x: Array, coordinates: Array) -> Array:
        return self.to_frame(x, self.project_tangent(x, self.from_frame(x, coordinates)))


def _row_sums(x: Array) -> Array:
    return x.sum(-1, keepdims=True)


def _column_sums(x: Array) -> Array:
    return x.sum(-2, keepdims=True)


def _balance(x: Array, rounds: int) -> Array:
    """Sinkhorn's iteration, then a correction that lands however far that has come.

    The correction scales down the rows that are over, and shares out what is then missing.
    Altschuler, Weed and Rigollet (2017).
    """

    def sinkhorn(x: Array, _: None) -> tuple[Array, None]:
        x = x / _row_sums(x)
        return x / _column_sums(x), None

    x = lax.scan(sinkhorn, make_positive(x, MATRIX), length=rounds)[0]
    y = x / jnp.maximum(1, _row_sums(x))
    rows, columns = (jnp.maximum(0, 1 - sums(y)) for sums in (_row_sums, _column_sums))
    total = _column_sums(rows)
    # Rounding is left alone, or it would keep lifting the smallest entries.
    settled = jnp.max(jnp.abs(_row_sums(x) - 1), MATRIX, keepdims=True) <= 3 * epsilon(x)
    return jnp.where(settled, x, y + rows * columns / jnp.maximum(total, epsilon(x)))

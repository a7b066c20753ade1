"""Batched matrix helpers at full precision."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rgeo._backend import lapack
from rgeo._backend.dtypes import epsilon, mixing_dtypes
from rgeo._backend.sums import dot, real_product, row_sums
from rgeo._numerics.guards import largest

MATRIX = (-2, -1)

# Up to this size a library call for each matrix costs more than its arithmetic.
_TINY = 4


def matmul(*factors: Array) -> Array:
    """The product, taken left to right. GPUs and TPUs would default to 10 and 7 bits."""
    return functools.reduce(_product, factors)


def _product(a: Array, b: Array) -> Array:
    if 0 < a.shape[-1] <= _TINY and max(a.shape[-2], b.shape[-1]) <= _TINY:
        terms = (a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1]))
        return functools.reduce(operator.add, terms)
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def matrix_squares(a: Array) -> Array:
    """Each matrix's squared Frobenius norm, axes kept."""
    if max(a.shape[-2:]) > _TINY:
        return dot(a, a, MATRIX)
    flat = lax.collapse(a, a.ndim - 2)
    return row_sums(real_product(flat, flat))[0][..., None]


def adjoint(a: Array) -> Array:
    return jnp.conj(jnp.swapaxes(a, -1, -2))


def symmetric(a: Array) -> Array:
    """The symmetric (Hermitian) part."""
    return (a + adjoint(a)) / 2


def skew(a: Array) -> Array:
    """The skew-symmetric (skew-Hermitian) part."""
    return (a - adjoint(a)) / 2


def identity_like(a: Array) -> Array:
    """An identity matrix of `a`'s matrix shape, rank and dtype."""
    eye = jnp.eye(a.shape[-2], a.shape[-1], dtype=a.dtype)
    return eye.reshape((1,) * (a.ndim - 2) + eye.shape)


def identities(shape: tuple[int, ...], dtype: DTypeLike | None) -> Array:
    """Identity matrices that fill this shape."""
    return jnp.broadcast_to(jnp.eye(shape[-2], shape[-1], dtype=dtype), shape)


def diagonal(a: Array) -> Array:
    return jnp.sum(a * identity_like(a), -1)


def from_diagonal(values: Array) -> Array:
    eye = jnp.eye(values.shape[-1], dtype=values.dtype)
    return values[..., None] * lax.broadcast_to_rank(eye, values.ndim + 1)


def compose(vectors: Array, values: Array) -> Array:
    """The matrix with these eigenvectors and eigenvalues."""
    return matmul(vectors * values[..., None, :], adjoint(vectors))


def weigh(vectors: Array, weights: Array, a: Array) -> Array:
    """Multiplies `a`'s entries by `weights`, in the basis `vectors`."""
    return matmul(vectors, weights * matmul(adjoint(vectors), a, vectors), adjoint(vectors))


@jax.custom_jvp
def cholesky(a: Array) -> Array:
    """The lower Cholesky factor."""
    return lapack.cholesky(a)


@cholesky.defjvp
@mixing_dtypes()
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor, inverse = cholesky_pair(*primals)
    change = matmul(inverse, symmetric(*tangents), adjoint(inverse))
    return factor, matmul(factor, jnp.tril(change) - change * identity_like(change) / 2)


@jax.custom_jvp
def _invert_lower(factor: Array) -> Array:
    return lapack.solve_lower(factor, jnp.zeros_like(factor) + identity_like(factor))


_invert_lower.defjvps(lambda change, inverse, _: -matmul(inverse, change, inverse))


def cholesky_pair(a: Array) -> tuple[Array, Array]:
    """The lower Cholesky factor and its inverse."""
    factor = cholesky(a)
    return factor, _invert_lower(factor)


def solve(a: Array, b: Array) -> Array:
    """`a⁻¹ b` for matrices."""
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(m, batch + m.shape[-2:]) for m in (a, b))
    held = lax.stop_gradient(a)
    return lax.custom_linear_solve(
        functools.partial(matmul, a),
        b + jnp.zeros_like(held[..., :1]),  # Under shard_map, it then varies as `a` does.
        solve=lambda _, rhs: lapack.solve(held, rhs),
        transpose_solve=lambda _, rhs: lapack.solve(held.mT, rhs),
    )


def solve_lower(factor: Array, b: Array, transposed: bool) -> Array:
    """`factor⁻¹ b` or `factor⁻ᵀ b`, for one real lower triangular matrix."""
    held, solvers = lax.stop_gradient(factor), (lapack.solve_lower, lapack.solve_lower_transposed)
    return lax.custom_linear_solve(
        functools.partial(matmul, factor.T if transposed else factor),
        b,
        solve=lambda _, rhs: solvers[transposed](held, rhs),
        transpose_solve=lambda _, rhs: solvers[not transposed](held, rhs),
    )


def solve_diagonalised(
    linear: Callable[[Array], Array], b: Array, vectors: Array, inverse_weights: Array
) -> Array:
    """Solves `linear(a) = b`, where `weigh(vectors, inverse_weights, ·)` is the inverse.

    Derivatives of every order come from `linear`, not from the eigenvectors, so they
    are finite at repeated eigenvalues.
    """
    vectors, inverse_weights = lax.stop_gradient((vectors, inverse_weights))
    return lax.custom_linear_solve(
        linear,
        jnp.broadcast_to(b, jnp.broadcast_shapes(vectors.shape, b.shape)),
        solve=lambda _, rhs: weigh(vectors, inverse_weights, rhs),
        transpose_solve=lambda _, rhs: weigh(jnp.conj(vectors), inverse_weights, rhs),
    )


def solve_lyapunov(h: Array, b: Array, *, is_skew: bool = False) -> Array:
    """The `a` with `h a + a h = b` for Hermitian `h`; 0 in directions where there is none."""
    values, vectors = lapack.eigh(lax.stop_gradient(h))
    weights = _pseudo_reciprocal(values[..., :, None] + values[..., None, :])
    if is_skew and not jnp.iscomplexobj(b):
        # The diagonal holds only rounding, which an eigenvalue near 0 would blow up.
        weights = jnp.where(identity_like(weights) > 0, 0, weights)
    return solve_diagonalised(lambda a: matmul(h, a) + matmul(a, h), b, vectors, weights)


def pseudo_inverse(h: Array) -> Array:
    """The inverse of a Hermitian matrix; 0 in directions where there is none."""
    values, vectors = lapack.eigh(lax.stop_gradient(h))
    weights = _pseudo_reciprocal(values[..., None, :])
    return solve_diagonalised(lambda a: matmul(a, h), identity_like(h), vectors, weights)


def _pseudo_reciprocal(values: Array) -> Array:
    resolved = jnp.abs(values) > epsilon(values) ** 2 * largest(values, MATRIX)
    return jnp.where(resolved, 1 / values, 0)

"""Batched matrix helpers at full precision."""

import functools
import operator

import jax.numpy as jnp
from jax import Array, lax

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


def solve_lyapunov(h: Array, b: Array) -> Array:
    """The `a` with `h a + a h = b`, for positive-definite `h`.

    Derivatives come from the equation, not from the eigenvectors, so they are finite at
    repeated eigenvalues.
    """
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(h))
    sums = values[..., :, None] + values[..., None, :]

    def solver(basis: Array, rhs: Array) -> Array:
        return matmul(basis, matmul(adjoint(basis), rhs, basis) / sums, adjoint(basis))

    return lax.custom_linear_solve(
        lambda a: matmul(h, a) + matmul(a, h),
        jnp.broadcast_to(b, jnp.broadcast_shapes(h.shape, b.shape)),
        solve=lambda _, rhs: solver(vectors, rhs),
        transpose_solve=lambda _, rhs: solver(jnp.conj(vectors), rhs),
    )


def expm_skew(a: Array) -> Array:
    """The exponential of a skew matrix, orthogonal at any size. Not for differentiating."""
    angles, vectors = jnp.linalg.eigh(1j * a)
    rotation = matmul(vectors * jnp.exp(-1j * angles)[..., None, :], adjoint(vectors))
    return rotation if jnp.iscomplexobj(a) else rotation.real

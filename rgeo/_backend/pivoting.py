"""Gauss-Jordan elimination in elementwise operations, for a TPU, which has no LU in 64 bits."""

import jax.numpy as jnp
from jax import Array

from rgeo._backend.loops import repeat


def solve(a: Array, b: Array) -> Array:
    """`a⁻¹ b`, for matrices with the same batch axes."""
    return _reduce(jnp.concatenate([a, b], -1))[0][..., a.shape[-1] :]


def slogdet(a: Array) -> tuple[Array, Array]:
    """The determinant's sign, and the logarithm of its size."""
    pivots = _reduce(a)[1][..., 0]
    return jnp.prod(jnp.sign(pivots), -1), jnp.sum(jnp.log(jnp.abs(pivots)), -1)


def _reduce(work: Array) -> tuple[Array, Array]:
    """Takes the leading square to the identity. Also gives the pivots, negated at each swap."""
    size, width = work.shape[-2:]
    rows = jnp.arange(size, dtype=jnp.int32).reshape((1,) * (work.ndim - 2) + (size, 1))
    columns = jnp.arange(width, dtype=jnp.int32).reshape((1,) * (work.ndim - 1) + (width,))

    def pick(chosen: Array, a: Array, axis: int) -> Array:
        return jnp.sum(jnp.where(chosen, a, 0), axis, keepdims=True)

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, pivots = state
        sizes = jnp.where(rows >= j, jnp.abs(pick(columns == j, work, -1)), -1)
        best = jnp.argmax(sizes, -2, keepdims=True).astype(jnp.int32)
        row = pick(rows == best, work, -2)
        work = jnp.where(rows == best, pick(rows == j, work, -2), work)
        pivot = pick(columns == j, row, -1)
        row = row / pivot
        work = jnp.where(rows == j, row, work - pick(columns == j, work, -1) * row)
        # After a zero pivot the rest is NaN, but the determinant is 0 already.
        singular = jnp.any(pivots == 0, -2, keepdims=True)
        return work, jnp.where((rows == j) & ~singular, jnp.where(best == j, pivot, -pivot), pivots)

    return repeat(size, step, (work, jnp.ones_like(work[..., :1])))

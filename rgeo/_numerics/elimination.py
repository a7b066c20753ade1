"""Cholesky factors of many small matrices, by elimination on the whole batch at once.

LAPACK spends most of its time on such a matrix in setting up. With the batch as the last axis, a
step of elimination is one vectorised pass.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._backend import lapack
from rgeo._backend.loops import repeat
from rgeo._backend.shortcuts import is_large, shortcut
from rgeo._backend.sums import fence
from rgeo._numerics import linalg

_LARGEST, _FEWEST = 32, 32
# A piece of the batch this large stays in cache for all its steps.
_ENTRIES = 2**16


def cholesky_pair(a: Array) -> tuple[Array, Array]:
    """`linalg.cholesky_pair`, which on a CPU takes a large batch of small real matrices at once."""
    count = math.prod(a.shape[:-2])
    if not is_large(a) or jnp.iscomplexobj(a) or a.shape[-1] > _LARGEST or count < _FEWEST:
        return linalg.cholesky_pair(a)
    most = _ENTRIES // a.shape[-1] ** 2
    in_pieces = functools.partial(lapack.piece_by_piece, _eliminate, most)
    return shortcut(in_pieces if count > 2 * most else _eliminate, linalg.cholesky_pair, a)


@jax.jit
def _eliminate(a: Array) -> tuple[Array, Array]:
    """Row operations turn [a, I] into [D Lᵀ, D L⁻¹] for a diagonal D. One square holds both."""
    size = a.shape[-1]
    places = jnp.arange(size, dtype=jnp.int32)[:, None]

    def pivot(j: Array, work: Array) -> tuple[Array, Array, Array]:
        row = lax.dynamic_index_in_dim(work, j, 0, False, allow_negative_indices=False)
        lead = lax.dynamic_index_in_dim(row, j, 0, allow_negative_indices=False)
        return work, jnp.where(places == j, 1, row), jnp.where(places > j, row / lead, 0)

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        work, row, multiples = state
        cleared = jnp.where((places > j)[:, None] & (places == j)[None], 0, work)
        return pivot(j + 1, cleared - multiples[:, None] * row[None])

    # Without the fence, XLA would rename the axes and leave the batch first in memory.
    work = fence(a.reshape(-1, size * size).T).reshape(size, size, -1)
    work = linalg.symmetric(work.T).T
    work = repeat(size - 1, step, pivot(jnp.zeros((), jnp.int32), work))[0]
    row, column = places[:, None], places[None]
    scales = lax.rsqrt(work.reshape(size * size, -1)[:: size + 1])[:, None]
    upper = jnp.where(row <= column, work, 0) * scales
    inverse = jnp.where(row > column, work, (row == column).astype(a.dtype)) * scales
    upper, inverse = (m.reshape(size * size, -1).T.reshape(a.shape) for m in (upper, inverse))
    return upper.mT, inverse

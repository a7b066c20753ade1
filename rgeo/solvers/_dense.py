"""Small linear least-squares problems, by orthogonalising. The normal equations lose digits."""

import jax.numpy as jnp
from jax import Array

from rgeo._numerics import lapack
from rgeo._numerics.guards import largest, safe_reciprocal, safe_rsqrt

# Up to this many columns, a few fused passes over a batch beat a LAPACK call for each member.
_FEW = 7


def triangle(columns: Array) -> Array:
    """The transpose of the R in a QR factorisation. Each row of `columns` is a column."""
    count, sizes = len(columns), largest(columns, (1,))
    columns = columns * safe_reciprocal(sizes)
    if count > _FEW:
        padded = jnp.pad(columns, ((0, 0), (0, max(0, count - columns.shape[1]))))
        return lapack.triangle(padded.T).T * sizes
    rows = []
    for done in range(count):  # Modified Gram-Schmidt, whose R is as good as Householder's.
        products = jnp.sum(columns * columns[:1], 1)
        inverse = safe_rsqrt(products[0])
        rows.append(jnp.pad(products * inverse, (done, 0)))
        columns = columns[1:] - (products[1:, None] * inverse * inverse) * columns[:1]
    return jnp.stack(rows, 1) * sizes


def solve_transposed(lower: Array, target: Array) -> Array:
    """Solves R y = target, given the transpose of R."""
    if len(lower) >= _FEW:
        return lapack.solve_lower_transposed(lower, target[:, None])[:, 0]
    found = []
    for i in reversed(range(len(lower))):
        found.append(target[i] / lower[i, i])
        target = target - found[-1] * lower[i]
    return jnp.stack(found[::-1])


def solve_normal(lower: Array, target: Array) -> Array:
    """Solves RᵀR y = target."""
    return solve_transposed(lower, solve_transposed(lower.T[::-1, ::-1], target[::-1])[::-1])

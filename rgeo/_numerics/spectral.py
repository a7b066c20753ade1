"""Steepest ascent under the spectral norm, among the tangent vectors of an orthonormal matrix.

For a tall matrix x and a gradient x k + c, with k skew and c outside x, the dual problem is to
choose a Hermitian s that minimises the nuclear norm of x (k + s) + c. It is solved by reweighted
least squares, on square matrices alone. Each round gives a tangent vector and a bound on the best.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._numerics import lapack
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import direction, safe_reciprocal, safe_sqrt
from rgeo._numerics.linalg import MATRIX, adjoint, compose, matmul, skew, weigh
from rgeo._numerics.loops import while_loop
from rgeo._numerics.sums import dot

# Going half as far again as least squares says takes fewer rounds.
_RELAXATION = 1.5


class _Round(NamedTuple):
    """The direction is x `spin` + c `stretch`. `gap` bounds the share of slope it lacks."""

    dual: Array
    spin: Array
    stretch: Array
    gap: Array
    number: Array


def steepest(x: Array, g: Array, tolerance: ArrayLike, max_steps: ArrayLike) -> Array:
    """The tangent vector of spectral norm 1 that is most in line with the tangent vector `g`."""
    g = direction(g, MATRIX)
    along = matmul(adjoint(x), g)
    k = skew(along)
    floor = 64 * epsilon(g)  # Below this, the squares of singular values are mostly rounding.
    if x.shape[-2] == x.shape[-1]:  # There is no c, so the first round is the last.
        squares, vectors = lapack.eigh(matmul(k, adjoint(k)))
        u = matmul(x, _spin(k, vectors, jnp.sqrt(jnp.maximum(squares, floor))))
        return u * _fit(matmul(u, adjoint(u)))
    c = g - matmul(x, along)
    outside = matmul(adjoint(c), c)

    def improve(last: _Round) -> _Round:
        squares, vectors = lapack.eigh(matmul(adjoint(last.dual), last.dual) + outside)
        sizes = jnp.sqrt(jnp.maximum(squares, floor))
        spin, stretch = _spin(k, vectors, sizes), compose(vectors, 1 / sizes)
        dual = last.dual + _RELAXATION * (matmul(spin, compose(vectors, sizes)) - last.dual)

        fit = _fit(matmul(adjoint(spin), spin) + matmul(stretch, outside, stretch))
        slope = (fit * (dot(k, spin, MATRIX) + dot(outside, stretch, MATRIX)))[..., 0, 0]
        bound = jnp.sum(jnp.where(squares > floor, sizes, 0), -1)
        gap = (bound - slope) * safe_reciprocal(bound)
        # A matrix that is done stays so, whatever else is in its batch.
        done = last.gap <= tolerance
        spin = jnp.where(done[..., None, None], last.spin, spin)
        stretch = jnp.where(done[..., None, None], last.stretch, stretch)
        return _Round(dual, spin, stretch, jnp.where(done, last.gap, gap), last.number + 1)

    start = _Round(k, k, k, jnp.full(k.shape[:-2], jnp.inf, k.real.dtype), jnp.zeros((), int))
    end = while_loop(lambda r: jnp.any(r.gap > tolerance) & (r.number < max_steps), improve, start)
    u = matmul(c, end.stretch)
    u = u + matmul(x, end.spin - matmul(adjoint(x), u))
    return u * _fit(matmul(adjoint(u), u))


def _spin(k: Array, vectors: Array, sizes: Array) -> Array:
    """The skew a with a h + h a = 2 k, for the h with these eigenvectors and eigenvalues."""
    return skew(weigh(vectors, 2 / (sizes[..., None] + sizes[..., None, :]), k))


def _fit(gram: Array) -> Array:
    """What brings a matrix with this Gram matrix to spectral norm 1."""
    return safe_reciprocal(safe_sqrt(lapack.largest_eigenvalue(gram)[..., None, None]))

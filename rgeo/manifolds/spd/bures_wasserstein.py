"""The Bures-Wasserstein metric: the Frobenius metric on square roots, up to rotation."""

from jax import Array

from rgeo._backend.sums import dot
from rgeo._numerics import ranges
from rgeo._numerics.guards import cap_entries, zero_if_equal
from rgeo._numerics.linalg import (
    MATRIX,
    adjoint,
    cholesky,
    identity_like,
    matmul,
    solve_lyapunov,
    symmetric,
)
from rgeo._numerics.polar import polar
from rgeo.manifolds._core.manifold import built_in, standard_normal
from rgeo.manifolds.spd.cone import Cone


@built_in
class BuresWasserstein(Cone):
    """Bhatia, Jain and Lim (2019). The edge is a finite distance away; `exp` bounces off it."""

    metric = "bures_wasserstein"

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        return dot(solve_lyapunov(x, u), v, MATRIX) / 2

    def gradient(self, x: Array, egrad: Array) -> Array:
        return 4 * symmetric(matmul(x, symmetric(egrad)))

    def random_tangent(self, key: Array, x: Array) -> Array:
        return _from_root(x, standard_normal(key, x))

    def exp(self, x: Array, u: Array) -> Array:
        push = solve_lyapunov(x, cap_entries(u, ranges.safe_to_factorize(x), MATRIX))
        stretch = identity_like(x) + cap_entries(push, ranges.longest_step(x), MATRIX)
        return self._end_step(x, u, matmul(stretch, x, adjoint(stretch)))

    def log(self, x: Array, y: Array) -> Array:
        return _from_root(x, _root_step(x, y))

    def squared_dist(self, x: Array, y: Array) -> Array:
        step = _root_step(x, y)
        return dot(step, step, MATRIX)


def _root_step(x: Array, y: Array) -> Array:
    """From `x`'s Cholesky factor to the nearest square root of `y`."""
    start, end = cholesky(x), cholesky(y)
    step = matmul(end, polar(matmul(adjoint(end), start))) - start
    return zero_if_equal(x, y, step, MATRIX)


def _from_root(x: Array, step: Array) -> Array:
    """The change in `x` that a change in its Cholesky factor makes."""
    return 2 * symmetric(matmul(step, adjoint(cholesky(x))))

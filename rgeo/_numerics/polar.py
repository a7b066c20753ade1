"""The polar factor: the nearest matrix with orthonormal columns, or rows if it is wide."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import lapack
from rgeo._numerics.dtypes import epsilon, mixing_dtypes
from rgeo._numerics.guards import rescaling
from rgeo._numerics.linalg import (
    MATRIX,
    adjoint,
    identity_like,
    matmul,
    pseudo_inverse,
    skew,
    solve_lyapunov,
    symmetric,
)
from rgeo._numerics.loops import while_loop
from rgeo._numerics.sums import real_product

# Small singular values grow by half in each round, so this covers any float64 matrix.
_MOST_ROUNDS = 120


def gram(a: Array, b: Array) -> Array:
    """The inner products of `a`'s and `b`'s columns if they are tall, else of their rows.

    Square matrices go by rows, which spares a transpose.
    """
    return matmul(adjoint(a), b) if a.shape[-2] > a.shape[-1] else matmul(b, adjoint(a))


def mix(a: Array, weights: Array) -> Array:
    """Combines the columns or rows that `gram` works on."""
    return matmul(a, weights) if a.shape[-2] > a.shape[-1] else matmul(weights, a)


def defect(a: Array) -> Array:
    """How far the Gram matrix is from the identity."""
    products = gram(a, a)
    return products - identity_like(products)


def polish(a: Array, error: Array) -> Array:
    """One Newton-Schulz round, which takes the defect `error` to 3/4 of its square."""
    return a - mix(a, error) / 2


def is_one_round_away(error: Array) -> Array:
    """Whether `polish` will bring every entry of this defect down to rounding."""
    squares = jnp.sum(real_product(error, error), -1)
    return jnp.all(squares <= epsilon(error) / 2, -1)


def converge(a: Array) -> tuple[Array, Array]:
    """Runs Newton-Schulz on a full-rank `a` until one round is left; also gives the defect."""
    error = defect(a)
    # The iteration needs squared singular values below 3. A row sum bounds them.
    bound = 1 + jnp.max(jnp.sum(jnp.abs(error), -1), -1)[..., None, None]
    shrink = jnp.minimum(1, 2 / bound)
    start = a * jnp.sqrt(shrink), error * shrink + (shrink - 1) * identity_like(error), 0

    def unfinished(state: tuple[Array, Array, int]) -> Array:
        _, error, rounds = state
        active = ~is_one_round_away(error) & jnp.all(jnp.isfinite(error), MATRIX)
        return jnp.any(active) & (rounds < _MOST_ROUNDS)

    def one_round(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        a = polish(*state[:2])
        return a, defect(a), state[2] + 1

    return while_loop(unfinished, one_round, start)[:2]


def polar(a: Array, *, proper: bool = False) -> Array:
    """The polar factor of any finite matrix; one of them if `a` lacks full rank.

    With `proper`, the nearest rotation to a square `a`.
    """
    a = a * rescaling(a, MATRIX)
    left, _, right = lapack.svd(lax.stop_gradient(a))
    factor = matmul(left, right)
    if proper:
        weakest = matmul(left[..., -1:], right[..., -1:, :])
        factor -= jnp.where(lapack.det(factor)[..., None, None] < 0, 2 * weakest, 0)
    return as_polar_of(a, polish(factor, defect(factor)))


@jax.custom_jvp
def as_polar_of(a: Array, factor: Array) -> Array:
    """`factor`, however it was found, with the derivatives of `a`'s polar factor."""
    return factor


@as_polar_of.defjvp
@mixing_dtypes()
def _as_polar_of_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    a, factor, change = primals[0], as_polar_of(*primals), tangents[0]
    stretch, along = symmetric(gram(factor, a)), gram(factor, change)
    turn = solve_lyapunov(stretch, 2 * skew(along), is_skew=True)
    if a.shape[-2] == a.shape[-1]:
        return factor, mix(factor, turn)
    across = change - mix(factor, along)
    return factor, mix(factor, turn) + mix(across, pseudo_inverse(stretch))

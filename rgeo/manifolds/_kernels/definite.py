"""Steps of real positive-definite matrices under the affine metric, from one factorisation."""

import math

import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics import lapack, ranges
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.elimination import cholesky_pair
from rgeo._numerics.linalg import MATRIX, compose, diagonal, matmul, symmetric
from rgeo._numerics.shortcuts import checked, everywhere, is_large, shortcut
from rgeo._numerics.sums import dot
from rgeo.manifolds._forms import form
from rgeo.manifolds._moments import MOMENT_METHODS, Mix, Moments, Wanted, accumulate
from rgeo.manifolds._moves import STEP_METHODS, take_step
from rgeo.manifolds.spd.affine import Affine
from rgeo.manifolds.spd.manifold import SPD

# An eigenvalue is good to a rounding of the largest, which is too little for one far below it.
_MOST_CONDITION = 1024


def _is_affine(spd: SPD) -> bool:
    return isinstance(spd._wrapped[0], Affine)


@form(accumulate, SPD, stands_for=MOMENT_METHODS, when=_is_affine)
def _in_frame(spd: SPD, x: Array, g: Array, m: Array, mix: Mix, wanted: Wanted) -> Moments:
    """In the frame of x = L Lᵀ, the gradient x g x is Lᵀ g L."""
    (geometry,), factor = spd._wrapped, cholesky_pair(x)[0]
    assert isinstance(geometry, Affine)
    scale = 1 / math.sqrt(geometry.weight)
    frame = scale * symmetric(matmul(factor.mT, g, factor))
    buffer = mix(m, frame)
    velocity, gradient = (scale * symmetric(matmul(factor, a, factor.mT)) for a in (buffer, frame))
    squares = dot(frame, frame, MATRIX)[..., 0, 0] if wanted.squares else None
    return Moments(buffer, velocity, gradient, squares)


@form(take_step, Affine, stands_for=STEP_METHODS)
def _step(geometry: Affine, x: Array, u: Array) -> Array:
    if jnp.iscomplexobj(x) or x.shape != u.shape or not is_large(x):
        return geometry.retract(x, u)
    return shortcut(_step_unchecked, type(geometry).retract, geometry, x, u)


def _step_unchecked(geometry: Affine, x: Array, u: Array) -> Array:
    """The end y is at least x / 2, so x's inverse can show it definite without factorising it."""
    factor, inverse = cholesky_pair(x)
    moved = factor + matmul(symmetric(u), inverse.mT)
    y = symmetric(x + matmul(moved, moved.mT)) / 2
    sizes, most = diagonal(y)[..., None, :], ranges.safe_to_factorize(x)
    # Scaled to a unit diagonal, y has no eigenvalue below half the reciprocal of this.
    spread = dot(inverse * sizes, inverse, MATRIX)
    in_range = jnp.all((sizes < most / 2) & (sizes * most > 2), -1, keepdims=True)
    safe = (spread * epsilon(x) * x.shape[-1] < 1 / 16) & in_range
    y = jnp.where(jnp.all(u == 0, MATRIX, keepdims=True), x, y)
    return lax.cond(everywhere(safe), lambda: y, lambda: jnp.where(safe, y, geometry.retract(x, u)))


@form(
    Affine.decay_update, Affine, stands_for=("log", "origin"), when=lambda m: m.metric == "affine"
)
def _decay(geometry: Affine, x: Array, fraction: Array) -> Array:
    if jnp.iscomplexobj(x) or not is_large(x):
        return fraction * _log_of_origin(geometry, x)
    return fraction * shortcut(_log_by_eigenvalues, _log_of_origin, geometry, x)


def _log_of_origin(geometry: Affine, x: Array) -> Array:
    return geometry.log(x, geometry.origin(x.shape, x.dtype))


def _log_by_eigenvalues(geometry: Affine, x: Array) -> Array:
    """The identity commutes with x, so the way there is -x log x."""
    values, vectors = lapack.eigh(x)
    holds = values[..., :1, None] > values[..., -1:, None] / _MOST_CONDITION
    quick = symmetric(compose(vectors, -values * jnp.log(values)))
    return checked(holds, quick, lambda: _log_of_origin(geometry, x))

"""A proximal gradient step under a weighted sum of magnitudes, whose zeros are exact.

On a sphere or a frame the step is soft thresholding held to the tangent space by multipliers.
Chen, Ma, So and Zhang, "Proximal Gradient Method for Nonsmooth Optimization over the Stiefel
Manifold" (2020).
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import direction, length, safe_reciprocal
from rgeo._numerics.krylov import conjugate_gradients
from rgeo._numerics.linalg import MATRIX, symmetric
from rgeo._numerics.loops import while_loop
from rgeo._numerics.polar import defect, gram, mix
from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._operations import COVECTOR, POINT, VECTOR
from rgeo.manifolds._shapes import scalar
from rgeo.manifolds.base import Manifold, missing
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.sphere import Sphere
from rgeo.manifolds.stiefel import Stiefel

_MOST_NEWTON_STEPS, _MOST_HALVINGS, _MOST_REPAIRS = 100, 40, 12


@derived((POINT, COVECTOR, COVECTOR, COVECTOR), (VECTOR, POINT))
@missing("An l1 weight needs Euclidean, Sphere or Stiefel.")
def shrink(
    manifold: Manifold, x: Array, egrad: Array, weights: Array, rates: Array
) -> tuple[Array, Array]:
    """The step for each unit of rate, and its end. Lengths are those of the surrounding space.

    A curved point takes the largest of its rates. At a rate of 0 the step is the opposite of the
    least subgradient, so it vanishes just where `x` is stationary.
    """
    raise NotImplementedError


@form(shrink, Euclidean)
def _flat(_: Manifold, x: Array, egrad: Array, weights: Array, rates: Array) -> tuple[Array, Array]:
    return _threshold(x, -egrad, jnp.abs(weights), jnp.abs(rates))


@form(shrink, Sphere, when=lambda sphere: sphere.subspace is None)
def _on_sphere(sphere: Sphere, *arrays: Array) -> tuple[Array, Array]:
    x, egrad, weights, rates = jnp.broadcast_arrays(*arrays)
    radius, axes = scalar(sphere.radius, x), sphere.point_axes
    last = tuple(range(-len(axes), 0))
    shape = jnp.moveaxis(x, axes, last).shape

    def column(a: Array) -> Array:
        size = math.prod(shape[-len(axes) :])
        return jnp.moveaxis(a, axes, last).reshape(*shape[: -len(axes)], size, 1)

    found = _tangent_threshold(*map(column, (x / radius, egrad, weights, rates / radius)))
    step, end = (jnp.moveaxis(a.reshape(shape), last, axes) for a in found)
    return step, radius * direction(end, axes)


@form(shrink, Stiefel)
def _on_frames(stiefel: Stiefel, *arrays: Array) -> tuple[Array, Array]:
    step, end = _tangent_threshold(*jnp.broadcast_arrays(*arrays))
    sparse = _orthonormal_with_zeros(end)
    works = length(defect(sparse), MATRIX) <= _rounding(end)
    return step, jnp.where(works, sparse, stiefel.project(end))


def _threshold(x: Array, pull: Array, weights: Array, rates: Array) -> tuple[Array, Array]:
    """Soft thresholding of x + rates · pull, written so as to have its limit at a rate of 0."""
    z = jnp.where(x == 0, pull, x + rates * pull)
    stays = jnp.abs(z) > jnp.where(x == 0, weights, rates * weights)
    step = jnp.where(stays, pull - weights * _sign(z), -x * safe_reciprocal(rates))
    return step, jnp.where(stays, x + rates * step, 0 * z)


@functools.partial(jnp.vectorize, signature="(m,k),(m,k),(m,k),(m,k)->(m,k),(m,k)")
def _tangent_threshold(x: Array, egrad: Array, weights: Array, rates: Array) -> tuple[Array, Array]:
    """Finds the multipliers by a semismooth Newton method. They minimise a convex function."""
    size = jnp.maximum(jnp.abs(egrad), jnp.abs(weights)).max()
    unit = safe_reciprocal(size)
    egrad, weights, rate = egrad * unit, jnp.abs(weights) * unit, jnp.abs(rates).max() * size

    def attempt(multipliers: Array) -> tuple[Array, Array]:
        return _threshold(x, mix(x, multipliers) - egrad, weights, rate)

    def slope(multipliers: Array) -> Array:
        return symmetric(gram(x, attempt(multipliers)[0]))

    def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        multipliers, before, count = state
        off, change = jax.linearize(slope, multipliers)
        heading = _solve(change, -off, jnp.minimum(_size(off), 1) / 10)

        def overshoots(share: Array) -> Array:
            ahead, here = (
                jnp.vdot(heading, s).real for s in (slope(multipliers + share * heading), off)
            )
            return (ahead > -here / 2) & (share > 2.0**-_MOST_HALVINGS)

        multipliers += (
            while_loop(overshoots, lambda share: share / 2, jnp.ones_like(size)) * heading
        )
        left = _size(slope(multipliers))
        settled = (left <= 4 * epsilon(x) * (1 + _size(multipliers))) & (left >= before / 2)
        return multipliers, jnp.where(settled, 0, left), count + 1

    first = symmetric(gram(x, egrad + weights * _sign(x)))
    multipliers = while_loop(
        lambda state: (state[1] > epsilon(x) / 4) & (state[2] < _MOST_NEWTON_STEPS),
        newton,
        (first, _size(slope(first)), jnp.zeros((), jnp.int32)),
    )[0]
    step, end = attempt(multipliers)
    # Where orthogonality alone makes an entry 0, the multipliers leave their rounding in it.
    dust = (jnp.abs(end) <= 8 * epsilon(x) * rate * weights) & (jnp.abs(end) < epsilon(x) ** 0.5)
    return step * size, jnp.where(dust, 0, end)


@functools.partial(jnp.vectorize, signature="(m,k)->(m,k)")
def _orthonormal_with_zeros(x: Array) -> Array:
    """Newton's steps toward a frame with the zeros of `x`. There need be none."""

    def repair(state: tuple[Array, Array]) -> tuple[Array, Array]:
        y, count = state

        def move(weights: Array) -> Array:
            return jnp.where(x == 0, 0, mix(y, weights))

        return y + move(_solve(lambda s: symmetric(gram(y, move(s))), -defect(y) / 2, 0)), count + 1

    def goes_on(state: tuple[Array, Array]) -> Array:
        unsolved = (_size(defect(state[0])) > _rounding(x) / 4) | (state[1] == 0)
        return unsolved & (state[1] < _MOST_REPAIRS)

    return while_loop(goes_on, repair, (x, jnp.zeros((), jnp.int32)))[0]


def _solve(operator: Callable[[Array], Array], b: Array, damping: Array | float) -> Array:
    """For a positive semidefinite operator of about unit size."""
    size, damping = _size(b), damping + 8 * epsilon(b)
    unit, most = b * safe_reciprocal(size), min(b.size + 2, 100)
    found = conjugate_gradients(lambda s: operator(s) + damping * s, unit, _inner, 1e-3, most)
    return size * found.u


def _inner(u: Array, v: Array) -> Array:
    return jnp.sum((jnp.conj(u) * v).real)


def _sign(z: Array) -> Array:
    return z * safe_reciprocal(jnp.abs(z)) if jnp.iscomplexobj(z) else jnp.sign(z)


def _size(a: Array) -> Array:
    return length(a, MATRIX)[0, 0]


def _rounding(frame: Array) -> float:
    return 8 * epsilon(frame) * min(frame.shape[-2:]) ** 0.5

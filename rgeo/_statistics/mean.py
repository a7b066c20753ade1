"""The Fréchet mean."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics.arguments import require
from rgeo._numerics.dtypes import epsilon, widen
from rgeo._numerics.guards import length, safe_reciprocal
from rgeo._numerics.loops import scan, while_loop
from rgeo._numerics.sharding import partitioned
from rgeo.manifolds._shapes import as_inexact, axes_of, rounded
from rgeo.manifolds._weights import checked_weights, set_axis, weighted_set
from rgeo.manifolds.base import Manifold

# Halving the step this many times without a gain means that only rounding is left.
_MOST_SETBACKS = 8
# How many of the points are tried as the start.
_STARTS = 8


def frechet_mean(
    manifold: Manifold, points: ArrayLike, weights: ArrayLike | None = None, *, max_steps: int = 500
) -> Array:
    """The point with the least weighted sum of squared distances to a set of points.

    It is found by gradient descent from the best of a few of the points, run until rounding stops
    it. On a positively curved manifold, widely spread points may have several local means. The one
    that is found does not depend on their order.
    Derivatives come from the optimality condition, not from the steps.

    Args:
        manifold: A manifold that has `exp` and `log`.
        points: A set of n points along the last batch axis, which the result lacks.
        weights: Numbers that are 0 or more, of shape `(..., n)`. The default is equal.
        max_steps: A mean that has not settled after this many steps is NaN.

    Examples:
        >>> round(float(rgeo.frechet_mean(rgeo.Positive(), jnp.array([1.0, 9.0]))), 5)
        3.0
    """
    require("max_steps", max_steps, lambda n: n >= 1, "1 or more")
    points = as_inexact(points)
    return _frechet_mean(manifold, points, checked_weights(manifold, points, weights), max_steps)


@jax.jit(static_argnums=3)
def _frechet_mean(manifold: Manifold, points: Array, weights: Array, max_steps: int) -> Array:
    def run(manifold: Manifold, given: Array, weights: Array) -> Array:
        points, weights, is_empty = weighted_set(manifold, widen(given), weights)
        axis = set_axis(manifold, points.shape)
        found = _mean(axis, max_steps, _Problem(manifold, points, weights))
        found = jnp.where(jnp.expand_dims(is_empty, axes_of(manifold, found.shape)), jnp.nan, found)
        return rounded(manifold, jnp.squeeze(found, axis), given.dtype)

    return partitioned(run, manifold, points, weights)


class _Problem(NamedTuple):
    """The set's axis is kept throughout, so that the axes of a point do not move."""

    manifold: Manifold
    points: Array
    weights: Array

    def spread(self, numbers: Array) -> Array:
        """One number for each point, ready to multiply it."""
        return jnp.expand_dims(numbers, axes_of(self.manifold, self.points.shape))

    def times(self, numbers: Array, u: Array) -> Array:
        return self.spread(numbers).astype(u.dtype) * u

    def pull(self, axis: int, x: Array) -> tuple[Array, Array]:
        """The weighted mean of the logs, which is 0 at the mean, and their root mean square."""
        logs = self.manifold.log(x, self.points)
        lengths = jnp.sqrt(lax.stop_gradient(self.weights)) * self.manifold.norm(x, logs)
        return jnp.sum(self.times(self.weights, logs), axis, keepdims=True), length(lengths, (-1,))

    def pattern(self, seed: int) -> Array:
        """An array like one point, with no symmetry that data could share."""
        shape, axes = self.points.shape, axes_of(self.manifold, self.points.shape)
        own = [n if i in axes or i - len(shape) in axes else 1 for i, n in enumerate(shape)]
        real, imaginary = np.random.default_rng(seed).normal(size=(2, *own))
        numbers = real + 1j * imaginary if jnp.iscomplexobj(self.points) else real
        return jnp.asarray(numbers, self.points.dtype)


def _start(axis: int, problem: _Problem) -> Array:
    """The best of a few of the points, chosen without regard to their order."""
    m, points, weights = problem
    axes = axes_of(m, points.shape)
    order = jnp.argsort(jnp.sum(points * problem.pattern(0), axes).real, -1)
    shares = jnp.cumsum(jnp.take_along_axis(weights, order, -1), -1)

    def try_one(best: tuple[Array, Array], share: Array) -> tuple[tuple[Array, Array], None]:
        place = jnp.take_along_axis(order, jnp.argmax(shares > share, -1, keepdims=True), -1)
        x = jnp.take_along_axis(points, problem.spread(place), axis)
        value = length(jnp.sqrt(weights) * m.dist(x, points), (-1,))
        # A tie goes to the earlier, and not to the way in which rounding falls.
        better = ~(value >= best[1] * (1 - 64 * epsilon(value)))
        return (
            jnp.where(problem.spread(better), x, best[0]),
            jnp.where(better, value, best[1]),
        ), None

    first = lax.slice_in_dim(points, 0, 1, axis=axis), jnp.full_like(weights[..., :1], jnp.inf)
    quantiles = (jnp.arange(_STARTS, dtype=weights.dtype) + 1 / 2) / _STARTS
    x, value = scan(try_one, first, quantiles)[0]
    # Symmetric data would otherwise hold the descent on a saddle.
    aside = m.project_tangent(x, problem.pattern(1))
    return m.exp(x, problem.times(value / 64 * safe_reciprocal(m.norm(x, aside)), aside))


class _Search(NamedTuple):
    x: Array
    pull: Array
    size: Array  # The pull's length.
    value: Array
    rate: Array
    setbacks: Array
    steps: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _mean(axis: int, max_steps: int, problem: _Problem) -> Array:
    m, spread, eps = problem.manifold, problem.spread, epsilon(problem.weights)

    def unsettled(s: _Search) -> Array:
        return (s.size > eps * s.value) & (s.setbacks < _MOST_SETBACKS)

    def step(s: _Search) -> _Search:
        y = m.exp(s.x, problem.times(s.rate, s.pull))
        pull, value = problem.pull(axis, y)
        size, unit = m.norm(y, pull), safe_reciprocal(s.size)
        # The share of the slope that this step used up. It is negative where the value is concave.
        bend = 1 + m.inner(
            y, problem.times(unit, pull), problem.times(unit / s.rate, m.log(y, s.x))
        )
        # Near the mean the value stops changing long before the pull does.
        noise = eps**0.5 * s.value / 2
        is_leaving_saddle = (bend < 0) & (s.size > 64 * eps * s.value)
        gain = (value <= s.value + noise) & ((size < s.size) | is_leaving_saddle)
        gain = (gain | (value < s.value - noise)) & unsettled(s)
        # The curvature along this step sets the next rate (Barzilai and Borwein).
        rate = jnp.where(
            bend > 0, jnp.clip(s.rate / bend, s.rate / 4, 16), jnp.minimum(2 * s.rate, 16)
        )
        return _Search(
            jnp.where(spread(gain), y, s.x),
            jnp.where(spread(gain), pull, s.pull),
            jnp.where(gain, size, s.size),
            jnp.where(gain, value, s.value),
            jnp.where(gain, rate, s.rate / 2),
            jnp.where(gain, 0, s.setbacks + 1),
            s.steps + 1,
        )

    x = _start(axis, problem)
    pull, value = problem.pull(axis, x)
    counts = jnp.zeros_like(value, int), jnp.zeros((), int)
    start = _Search(x, pull, m.norm(x, pull), value, jnp.ones_like(value), *counts)
    end = while_loop(lambda s: jnp.any(unsettled(s)) & (s.steps < max_steps), step, start)
    return jnp.where(spread(unsettled(end) | ~jnp.isfinite(end.value)), jnp.nan, end.x)


@_mean.defjvp
def _mean_jvp(
    axis: int, max_steps: int, primals: tuple[_Problem], tangents: tuple[_Problem]
) -> tuple[Array, Array]:
    (problem,), x = primals, _mean(axis, max_steps, *primals)
    m = problem.manifold

    def held(problem: _Problem) -> tuple[Array, Array]:
        """The pull on `x` held still, but for following the manifold as that changes."""
        point = problem.manifold.project(x)
        return point, m.project_tangent(x, problem.pull(axis, point)[0])

    # Off the tangent space the operator is the identity, so that it has an inverse.
    def resistance(u: Array) -> Array:
        tangent = m.project_tangent(x, u)
        return u - tangent - m.project_tangent(x, problem.pull(axis, x + tangent)[0])

    hessian = jax.linearize(resistance, jnp.zeros_like(x))[1]

    def solve(_: Any, b: Array) -> Array:
        tangent = m.project_tangent(x, b)
        return (
            b
            - tangent
            + _conjugate_gradients(hessian, tangent, lambda u, v: problem.spread(m.inner(x, u, v)))
        )

    def transpose_solve(_: Any, covector: Array) -> Array:
        u = solve(None, m.gradient(x, jnp.conj(covector)))

        def form(v: Array) -> Array:
            tangent = m.project_tangent(x, v)
            return m.inner(x, u, tangent).sum() + jnp.sum(covector * (v - tangent)).real

        return jax.grad(form)(jnp.zeros_like(u))

    shift, push = jax.jvp(held, primals, tangents)[1]
    return x, shift + lax.custom_linear_solve(hessian, push, solve, transpose_solve)


def _conjugate_gradients(
    linear: Callable[[Array], Array], b: Array, inner: Callable[[Array, Array], Array]
) -> Array:
    """Solves `linear(u) = b` for each point, where `linear` is definite under `inner`; else NaN."""
    State = tuple[Array, Array, Array, int]
    enough = (8 * epsilon(b)) ** 2 * inner(b, b)

    def unfinished(state: State) -> Array:
        return jnp.any(inner(state[1], state[1]) > enough) & (state[3] < 200)

    def step(state: State) -> State:
        u, rest, heading, steps = state
        image, size = linear(heading), inner(rest, rest)
        size = jnp.where(size > enough, size, 0)
        share = (size * safe_reciprocal(inner(heading, image))).astype(b.dtype)
        rest = rest - share * image
        heading = rest + (inner(rest, rest) * safe_reciprocal(size)).astype(b.dtype) * heading
        return u + share * state[2], rest, heading, steps + 1

    u, rest, _, _ = while_loop(unfinished, step, (jnp.zeros_like(b), b, b, 0))
    return jnp.where(inner(rest, rest) > epsilon(b) * inner(b, b), jnp.nan, u)

"""The Fréchet mean."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import length, safe_reciprocal
from rgeo._numerics.loops import while_loop
from rgeo._statistics.centre import Problem, centre_derivative, find_centre, first_guess
from rgeo.manifolds.base import Manifold

# Halving the step this many times without a gain means that only rounding is left.
_MOST_SETBACKS = 8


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
        points: Sets of n points each, of shape `(..., n, *point)`.
        weights: Numbers that are 0 or more, of shape `(..., n)`. The default is equal.
        max_steps: A mean that has not settled after this many steps is NaN.

    Returns:
        A point for each set, of shape `(..., *point)`. It is NaN if a point with weight is
        not finite, or if a `log` fails.

    Raises:
        ValueError: If there is no set, if `max_steps` is below 1, or if the weights are negative,
            all 0 or of another length.
        NotImplementedError: If the manifold lacks `exp` or `log`.

    Examples:
        >>> round(float(rgeo.frechet_mean(rgeo.Positive(), jnp.array([1.0, 9.0]))), 5)
        3.0

    References:
        Karcher, "Riemannian center of mass and mollifier smoothing" (1977).
    """
    return find_centre(_mean, manifold, points, weights, max_steps)


def _pull(problem: Problem, x: Array) -> tuple[Array, Array]:
    """The weighted mean of the logs, which is 0 at the mean, and their root mean square."""
    m, points, weights = problem
    logs = m.log(x, points)
    lengths = jnp.sqrt(lax.stop_gradient(weights)) * m.norm(x, logs)
    return problem.total(weights, logs), length(lengths, (-1,))


class _Search(NamedTuple):
    x: Array
    pull: Array
    size: Array  # The pull's length.
    value: Array
    rate: Array
    setbacks: Array
    steps: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean(max_steps: int, problem: Problem) -> Array:
    m, spread, eps = problem.manifold, problem.spread, epsilon(problem.weights)

    def unsettled(s: _Search) -> Array:
        return (s.size > eps * s.value) & (s.setbacks < _MOST_SETBACKS)

    def step(s: _Search) -> _Search:
        y = m.exp(s.x, problem.times(s.rate, s.pull))
        pull, value = _pull(problem, y)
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
        # If even the shortest step has no value, a `log` has failed, and this is no minimum.
        is_stuck = jnp.isnan(value) & unsettled(s) & (s.setbacks == _MOST_SETBACKS - 1)
        # The curvature along this step sets the next rate (Barzilai and Borwein).
        rate = jnp.where(
            bend > 0, jnp.clip(s.rate / bend, s.rate / 4, 16), jnp.minimum(2 * s.rate, 16)
        )
        return _Search(
            jnp.where(spread(gain), y, s.x),
            jnp.where(spread(gain), pull, s.pull),
            jnp.where(gain, size, s.size),
            jnp.where(gain | is_stuck, value, s.value),
            jnp.where(gain, rate, s.rate / 2),
            jnp.where(gain, 0, s.setbacks + 1),
            s.steps + 1,
        )

    x = first_guess(problem, lambda dists: length(jnp.sqrt(problem.weights) * dists, (-1,)))
    pull, value = _pull(problem, x)
    counts = jnp.zeros_like(value, int), jnp.zeros((), int)
    start = _Search(x, pull, m.norm(x, pull), value, jnp.ones_like(value), *counts)
    end = while_loop(lambda s: jnp.any(unsettled(s)) & (s.steps < max_steps), step, start)
    return jnp.where(spread(unsettled(end) | ~jnp.isfinite(end.value)), jnp.nan, end.x)


@_mean.defjvp
def _mean_jvp(
    max_steps: int, primals: tuple[Problem], tangents: tuple[Problem]
) -> tuple[Array, Array]:
    x = _mean(max_steps, *primals)
    return x, centre_derivative(lambda problem, x: _pull(problem, x)[0], x, *primals, *tangents)

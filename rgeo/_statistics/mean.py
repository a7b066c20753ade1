"""The Fréchet mean."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics.arguments import require
from rgeo._numerics.dtypes import epsilon, widen
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.sharding import partitioned
from rgeo.manifolds._shapes import as_inexact, axes_of, rounded
from rgeo.manifolds._weights import checked_weights, heaviest, normalized, weighted_set
from rgeo.manifolds.base import Manifold

# Halving the step this many times without a gain means that only rounding is left.
_MOST_SETBACKS = 8


def frechet_mean(
    manifold: Manifold, points: ArrayLike, weights: ArrayLike | None = None, *, max_steps: int = 500
) -> Array:
    """The point with the least weighted sum of squared distances to a set of points.

    It is found by gradient descent from the heaviest point, run until rounding stops it.
    On a positively curved manifold, widely spread points may have several local means.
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

    def mean(manifold: Manifold, given: Array, weights: Array) -> Array:
        points, weights, axis = weighted_set(manifold, widen(given), normalized(weights)[0])
        found = _compiled(axis, max_steps, _Problem(manifold, points, weights))
        return rounded(manifold, jnp.squeeze(found, axis), given.dtype)

    return partitioned(
        mean, manifold, as_inexact(points), checked_weights(manifold, as_inexact(points), weights)
    )


class _Problem(NamedTuple):
    """The set's axis is kept throughout, so that the axes of a point do not move."""

    manifold: Manifold
    points: Array
    weights: Array

    def spread(self, numbers: Array) -> Array:
        return jnp.expand_dims(numbers, axes_of(self.manifold, self.points.shape))

    def pull(self, axis: int, x: Array) -> tuple[Array, Array]:
        """The weighted mean of the logs, which is 0 at the mean, and of their squared lengths."""
        logs = self.manifold.log(x, self.points)
        squares = jnp.sum(self.weights * self.manifold.inner(x, logs, logs), -1, keepdims=True)
        return jnp.sum(self.spread(self.weights) * logs, axis, keepdims=True), squares


class _Search(NamedTuple):
    x: Array
    pull: Array
    value: Array
    rate: Array
    setbacks: Array
    steps: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _mean(axis: int, max_steps: int, problem: _Problem) -> Array:
    m, spread, eps = problem.manifold, problem.spread, epsilon(problem.weights)

    def unsettled(s: _Search) -> Array:
        return (m.inner(s.x, s.pull, s.pull) > eps**2 * s.value) & (s.setbacks < _MOST_SETBACKS)

    def step(s: _Search) -> _Search:
        y = m.exp(s.x, spread(s.rate) * s.pull)
        pull, value = problem.pull(axis, y)
        before, after = m.inner(s.x, s.pull, s.pull), m.inner(y, pull, pull)
        # Near the mean the value stops changing long before the pull does.
        noise = eps**0.5 * s.value
        gain = (value < s.value - noise) | ((value <= s.value + noise) & (after < before))
        gain &= unsettled(s)
        # The curvature along this step sets the next rate (Barzilai and Borwein).
        bend = before + m.inner(y, pull, m.log(y, s.x)) / s.rate
        rate = jnp.where(bend > 0, jnp.clip(s.rate * before / bend, s.rate / 4, 16), s.rate)
        return _Search(
            jnp.where(spread(gain), y, s.x),
            jnp.where(spread(gain), pull, s.pull),
            jnp.where(gain, value, s.value),
            jnp.where(gain, rate, s.rate / 2),
            jnp.where(gain, 0, s.setbacks + 1),
            s.steps + 1,
        )

    x = heaviest(*problem, axis)
    pull, value = problem.pull(axis, x)
    start = _Search(
        x, pull, value, jnp.ones_like(value), jnp.zeros_like(value, int), jnp.zeros((), int)
    )
    end = lax.while_loop(lambda s: jnp.any(unsettled(s)) & (s.steps < max_steps), step, start)
    return jnp.where(spread(unsettled(end) | jnp.isnan(end.value)), jnp.nan, end.x)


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


_compiled = jax.jit(_mean, static_argnums=(0, 1))


def _conjugate_gradients(
    linear: Callable[[Array], Array], b: Array, inner: Callable[[Array, Array], Array]
) -> Array:
    """Solves `linear(u) = b` for each point, where `linear` is definite under `inner`."""
    State = tuple[Array, Array, Array, int]
    enough = (8 * epsilon(b)) ** 2 * inner(b, b)

    def unfinished(state: State) -> Array:
        return jnp.any(inner(state[1], state[1]) > enough) & (state[3] < 200)

    def step(state: State) -> State:
        u, rest, heading, steps = state
        image, size = linear(heading), inner(rest, rest)
        size = jnp.where(size > enough, size, 0)
        length = size * safe_reciprocal(inner(heading, image))
        rest = rest - length * image
        heading = rest + inner(rest, rest) * safe_reciprocal(size) * heading
        return u + length * state[2], rest, heading, steps + 1

    return lax.while_loop(unfinished, step, (jnp.zeros_like(b), b, b, 0))[0]

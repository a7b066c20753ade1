"""What the mean and the median share: the set, a start, and the derivative of a minimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics.arguments import require
from rgeo._numerics.dtypes import epsilon, widen
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import scan, while_loop
from rgeo._numerics.sharding import partitioned
from rgeo.manifolds._shapes import as_inexact, axes_of, rounded
from rgeo.manifolds._weights import checked_weights, set_axis, weighted_set
from rgeo.manifolds.base import Manifold

# How many of the points are tried as the start.
_STARTS = 8


class Problem(NamedTuple):
    """The set's axis is kept throughout, so that the axes of a point do not move."""

    manifold: Manifold
    points: Array
    weights: Array

    @property
    def axis(self) -> int:
        return set_axis(self.manifold, self.points.shape)

    def spread(self, numbers: Array) -> Array:
        """One number for each point, ready to multiply it."""
        return jnp.expand_dims(numbers, axes_of(self.manifold, self.points.shape))

    def times(self, numbers: Array, u: Array) -> Array:
        return self.spread(numbers).astype(u.dtype) * u

    def total(self, numbers: Array, u: Array) -> Array:
        """The sum over the set of each number times its vector."""
        return jnp.sum(self.times(numbers, u), self.axis, keepdims=True)

    def take(self, place: Array, u: Array) -> Array:
        """The point or vector at this place in each set."""
        return jnp.take_along_axis(u, self.spread(place), self.axis)

    def pattern(self, seed: int) -> Array:
        """An array like one point, with no symmetry that data could share."""
        shape, axes = self.points.shape, axes_of(self.manifold, self.points.shape)
        own = [n if i in axes or i - len(shape) in axes else 1 for i, n in enumerate(shape)]
        real, imaginary = np.random.default_rng(seed).normal(size=(2, *own))
        numbers = real + 1j * imaginary if jnp.iscomplexobj(self.points) else real
        return jnp.asarray(numbers, self.points.dtype)


Search = Callable[[int, Problem], Array]


def find_centre(
    search: Search, manifold: Manifold, points: ArrayLike, weights: ArrayLike | None, max_steps: int
) -> Array:
    """Checks the arguments, and gives `search` a set whose weights sum to 1."""
    require("max_steps", max_steps, lambda n: n >= 1, "1 or more")
    points = as_inexact(points)
    return _find(search, max_steps, manifold, points, checked_weights(manifold, points, weights))


@jax.jit(static_argnums=(0, 1))
def _find(
    search: Search, max_steps: int, manifold: Manifold, points: Array, weights: Array
) -> Array:
    def run(manifold: Manifold, given: Array, weights: Array) -> Array:
        points, weights, is_empty = weighted_set(manifold, widen(given), weights)
        axis = set_axis(manifold, points.shape)
        found = search(max_steps, Problem(manifold, points, weights))
        found = jnp.where(jnp.expand_dims(is_empty, axes_of(manifold, found.shape)), jnp.nan, found)
        return rounded(manifold, jnp.squeeze(found, axis), given.dtype)

    return partitioned(run, manifold, points, weights)


def first_guess(problem: Problem, cost: Callable[[Array], Array]) -> Array:
    """The best of a few of the points, chosen without regard to their order.

    `cost` makes one typical distance of those to all the points.
    """
    m, points, weights = problem
    axes = axes_of(m, points.shape)
    order = jnp.argsort(jnp.sum(points * problem.pattern(0), axes).real, -1)
    shares = jnp.cumsum(jnp.take_along_axis(weights, order, -1), -1)

    def try_one(best: tuple[Array, Array], share: Array) -> tuple[tuple[Array, Array], None]:
        place = jnp.take_along_axis(order, jnp.argmax(shares > share, -1, keepdims=True), -1)
        x = problem.take(place, points)
        value = cost(m.dist(x, points))
        # A tie goes to the earlier, and not to the way in which rounding falls.
        better = (value < best[1] * (1 - 64 * epsilon(value))) | ~jnp.isfinite(best[1])
        return (
            jnp.where(problem.spread(better), x, best[0]),
            jnp.where(better, value, best[1]),
        ), None

    first = (
        lax.slice_in_dim(points, 0, 1, axis=problem.axis),
        jnp.full_like(weights[..., :1], jnp.inf),
    )
    quantiles = (jnp.arange(_STARTS, dtype=weights.dtype) + 1 / 2) / _STARTS
    x, value = scan(try_one, first, quantiles)[0]
    # Symmetric data would otherwise hold the descent on a saddle.
    aside = m.project_tangent(x, problem.pattern(1))
    return m.exp(x, problem.times(value / 64 * safe_reciprocal(m.norm(x, aside)), aside))


def centre_derivative(
    pull: Callable[[Problem, Array], Array], x: Array, problem: Problem, change: Problem
) -> Array:
    """How `x` moves with the problem, if `pull(problem, x)` is to stay 0."""
    m = problem.manifold

    def held(problem: Problem) -> tuple[Array, Array]:
        """The pull on `x` held still, but for following the manifold as that changes."""
        point = problem.manifold.project(x)
        return point, m.project_tangent(x, pull(problem, point))

    # Off the tangent space the operator is the identity, so that it has an inverse.
    def resistance(u: Array) -> Array:
        tangent = m.project_tangent(x, u)
        return u - tangent - m.project_tangent(x, pull(problem, x + tangent))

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

    shift, push = jax.jvp(held, (problem,), (change,))[1]
    return shift + lax.custom_linear_solve(hessian, push, solve, transpose_solve)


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

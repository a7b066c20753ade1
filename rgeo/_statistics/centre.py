"""What the mean and the median share: the set, a start, and the derivative of a minimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._backend.dtypes import epsilon, widen
from rgeo._backend.sharding import partitioned
from rgeo._backend.tracers import is_traced
from rgeo._numerics import ranges
from rgeo._numerics.arguments import require
from rgeo._numerics.guards import rescaling, with_derivative_of
from rgeo._numerics.krylov import conjugate_gradients
from rgeo._statistics.checking import is_stray, refuse
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds._core.shapes import as_inexact, axes_of, rounded
from rgeo.manifolds._core.weights import checked_weights, set_axis, weighted_set
from rgeo.manifolds._data import is_near, usual_tolerance, without_drift

# How many of the points are tried as the start.
TRIALS = 8
# The search sets out this share of the points' spread away from the best of them. Symmetric data
# would otherwise hold it on a saddle.
ASIDE = 1 / 64
_MOST_PRODUCTS = 200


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
        return jnp.take_along_axis(u, self.spread(place), self.axis, mode="clip")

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
    weights = checked_weights(manifold, points, weights)
    centre, is_off = _find(search, max_steps, manifold, points, weights)
    # Only a failure pays for compiling the diagnosis.
    if not is_traced(is_off) and is_off:
        stray = np.asarray(is_stray(manifold, points))
        refuse(manifold, "points", points, stray & (np.asarray(weights) > 0))
    return centre


@jax.jit(static_argnums=(0, 1))
def _find(
    search: Search, max_steps: int, manifold: Manifold, points: Array, weights: Array
) -> tuple[Array, Array]:
    """The centres, and whether any set has a point with weight that is off the manifold."""

    def run(manifold: Manifold, given: Array, weights: Array) -> tuple[Array, Array]:
        points, shares, is_empty = weighted_set(manifold, widen(given), weights)
        near = lax.broadcast_to_rank(is_near(manifold, widen(given)), shares.ndim)
        is_off = jnp.any((shares > 0) & ~near, -1, keepdims=True) & ~is_empty
        points = without_drift(manifold, points, usual_tolerance(given))
        problem = Problem(manifold, points, shares)
        is_negative = jnp.any(lax.broadcast_to_rank(weights, shares.ndim) < 0, -1, keepdims=True)
        has_none = problem.spread(is_empty | is_off | is_negative)
        found = jnp.where(has_none, jnp.nan, search(max_steps, problem))
        return rounded(manifold, jnp.squeeze(found, problem.axis), given.dtype), jnp.any(is_off)

    return partitioned(run, manifold, points, weights)


def trial_points(problem: Problem) -> Callable[[Array], Array]:
    """Gives the points to try as the start, by their number, whatever the order of the set.

    They are at even quantiles of the weight, along a direction that data have no reason to favour.
    """
    m, points, weights = lax.stop_gradient(problem)
    heights = jnp.sum(points * problem.pattern(0), axes_of(m, points.shape)).real
    places = lax.broadcasted_iota(jnp.int32, weights.shape, weights.ndim - 1)
    _, shares, order = lax.sort((heights, weights, places), num_keys=1)
    totals = jnp.cumsum(shares, -1)

    def trial(number: Array) -> Array:
        quantile = (number.astype(weights.dtype) + 1 / 2) / TRIALS
        rank = jnp.sum(totals <= quantile, -1, keepdims=True)
        return problem.take(jnp.take_along_axis(order, rank, -1, mode="clip"), points)

    return trial


def is_better(value: Array, best: Array) -> Array:
    """A tie between trial points goes to the earlier, and not to the way that rounding falls."""
    return (value < best * (1 - 64 * epsilon(value))) | ~jnp.isfinite(best)


def centre_derivative(
    pull: Callable[[Problem, Array], Array], x: Array, problem: Problem, change: Problem
) -> Array:
    """How `x` moves with the problem, if `pull(problem, x)` is to stay 0."""
    m = problem.manifold

    def held(problem: Problem) -> tuple[Array, Array]:
        """The pull on `x` held still, but for following the manifold if that can change."""
        point = problem.manifold.project(x) if jax.tree.leaves(m) else x
        return point, m.project_tangent(x, pull(problem, point))

    # Off the tangent space the operator is the identity, so that it has an inverse.
    def resistance(u: Array) -> Array:
        tangent = m.project_tangent(x, u)
        # With the value x itself, this shares its factorisations with `held`.
        point = with_derivative_of(x + tangent, x)
        return u - tangent - m.project_tangent(x, pull(problem, point))

    hessian = jax.linearize(resistance, jnp.zeros_like(x))[1]

    def inner(u: Array, v: Array) -> Array:
        return problem.spread(m.inner(x, u, v))

    def solve(_: Any, b: Array) -> Array:
        """NaN where the centre is no strict minimum, and so has no derivative."""
        tangent = m.project_tangent(x, b)
        scale = rescaling(problem.spread(m.norm(x, tangent)), ())
        found = conjugate_gradients(hessian, tangent * scale, inner, 8 * epsilon(x), _MOST_PRODUCTS)
        is_solved = inner(found.residual, found.residual) <= epsilon(x)
        return b - tangent + jnp.where(is_solved, found.u / scale, jnp.nan)

    def transpose_solve(_: Any, covector: Array) -> Array:
        # The gradient on a cone has two factors of x, and one of them is cancelled here.
        axes, most = axes_of(m, x.shape), ranges.safe_to_factorize(x)
        own, of_point = rescaling(covector, axes), jnp.minimum(rescaling(x, axes), most)
        covector = covector * own * of_point
        u = solve(None, m.gradient(x, jnp.conj(covector)))

        def form(v: Array) -> Array:
            tangent = m.project_tangent(x, v)
            return m.inner(x, u, tangent).sum() + jnp.sum(covector * (v - tangent)).real

        return jax.grad(form)(jnp.zeros_like(u)) / of_point / own

    shift, push = jax.jvp(held, (problem,), (change,))[1]
    return shift + lax.custom_linear_solve(hessian, push, solve, transpose_solve)

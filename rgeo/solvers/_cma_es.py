"""An evolution strategy whose covariance travels with the mean."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import curved_name
from rgeo._leaves.space import Arrays, Space, scale, select
from rgeo._numerics import lapack
from rgeo._numerics.arguments import require_count
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.linalg import matmul
from rgeo._numerics.loops import repeat, when
from rgeo._numerics.precision import full_precision
from rgeo._numerics.sharding import partitioned
from rgeo.solvers._coordinates import (
    from_row,
    per_coordinate,
    require_whole,
    size_of,
    spanning,
    to_rows,
)
from rgeo.solvers._linear import normalized
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Altered, Objective, Point
from rgeo.solvers._result import Status
from rgeo.solvers._units import reach, times, usual_size
from rgeo.solvers._verdict import Finding

_FIRST_SPREAD = 0.3
# On a compact manifold, longer steps than this only go round it.
_WIDEST_CURVED = 2
_LEVEL_GENERATIONS = 10


class _Distribution(NamedTuple):
    """A sample is the step Σ zᵢ `axes`ᵢ `spread` from `mean`, for standard normal z.

    The paths are in the coordinates z, so that only the axes need transport. Those that are not
    `live` are 0: a point has more entries than its manifold has dimensions.
    """

    mean: Arrays
    axes: Arrays
    live: Array
    spread: Array
    spread_path: Array
    shape_path: Array
    age: Array
    level: Array  # For how many generations all values have been equal, to rounding.
    idle: Array  # For how many the best value has not fallen.
    key: Array


class _Values(Altered):
    def noise(self, at: Point) -> Array:
        return 8 * (self.space.epsilon * jnp.abs(at.value) + jnp.finfo(self.space.dtype).tiny)

    def _evaluate(self, x: Arrays) -> Point:
        value, aux = full_precision(self.plain.value)(x)
        return Point(x, value, [], [], jnp.full_like(value, jnp.nan), aux)


@dataclasses.dataclass(frozen=True, eq=False)
class CMAES(Method):
    """Minimises a function from its values alone, by covariance matrix adaptation.

    Each step draws a population of points round a mean, evaluates them under `vmap`, and moves the
    mean and the covariance toward the better ones. It suits up to about a hundred parameters.
    `step_size` is the first spread: by default 0.3, times a flat entry's size where that is over 1.
    The result's `grad_norm` is NaN.

    Args:
        population: How many points a step draws. By default 4 + 3 ln n, for n parameters. More
            find their way better among many local minima.
        key: A JAX random key. The same key gives the same run; the default is `jax.random.key(0)`.

    Raises:
        ValueError: If `population` is not an integer of 4 or more, or `key` is not a key; when
            solving, if there is a `gtol` or a preconditioner.

    Examples:
        >>> method = rgeo.solvers.CMAES(key=jax.random.key(1))
        >>> start = jnp.array([1.0, 0.0])
        >>> result = rgeo.minimize(lambda x: jnp.abs(x[0] - 0.6), start, rgeo.Sphere(), method)
        >>> round(float(result.x[0]), 4)
        0.6

    References:
        Hansen, "The CMA Evolution Strategy: A Tutorial" (2016). Colutto, Frühauf, Fuchs and
        Scherzer, "The CMA-ES on Riemannian Manifolds to Reconstruct Shapes in 3-D Voxel Images"
        (2010).
    """

    population: int | None = None
    key: Array | None = None

    _smooth: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.population is not None:
            require_count(4, population=self.population)
        if self.key is not None and not (
            isinstance(self.key, jax.Array)
            and self.key.size <= 4
            and not jnp.issubdtype(self.key.dtype, jnp.signedinteger)
        ):
            raise ValueError(f"key must be made by jax.random.key(seed), but it is {self.key!r}.")

    def _objective(self, given: Objective, gtol: ArrayLike | None) -> Objective:
        if gtol is not None or given.preconditioner(given.space.start):
            raise ValueError("'cma_es' takes no derivatives, so it has no gtol or preconditioner.")
        require_whole(given.space, "'cma_es'")
        return _Values(given)

    def _init(self, space: Space, step_size: ArrayLike | None) -> _Distribution:
        count, none = size_of(space.start), jnp.zeros((), jnp.int32)
        axes = [jnp.zeros((count, *part.shape), part.dtype) for part in space.start]
        spread = jnp.asarray(_FIRST_SPREAD if step_size is None else step_size, space.dtype)
        path, key = (
            jnp.zeros(count, space.dtype),
            jax.random.key(0) if self.key is None else self.key,
        )
        return _Distribution(space.start, axes, path, spread, path, path, none, none, none, key)

    def _resume(self, space: Space, memory: _Distribution, step_size: ArrayLike | None) -> Any:
        fresh = self._init(space, step_size)
        return fresh._replace(spread=fresh.spread / 100, key=memory.key)

    def _size(self, space: Space) -> int:
        return self.population or 4 + int(3 * math.log(size_of(space.start)))

    def _move(self, objective: Objective, start: Point, memory: _Distribution, _: Any) -> Move:
        space, size = objective.space, self._size(objective.space)
        old = when(memory.age == 0, lambda old: _centred(space, start.x, old), memory)
        key, draw = jax.random.split(old.key)
        z = jax.random.normal(draw, (size, len(old.live)), space.dtype) * old.live[None]
        values, best = _sample(objective, old.mean, _mixed(old.spread * z, old.axes), start)
        new = _adapted(space, old, partitioned(_take, z, jnp.argsort(values)))

        noise = objective.noise(best)
        level = jnp.where(values.max() - values.min() <= noise, old.level + 1, 0)
        idle = jnp.where(best.value < start.value - noise, 0, old.idle + 1)
        widths = new.spread * jnp.max(jnp.abs(to_rows(space, new.mean, new.axes)), 0)
        width = jnp.max(widths / per_coordinate(new.mean, usual_size(space, new.mean)))
        # Rounding in the values can keep a narrow distribution from narrowing further.
        stale = (idle > 50 + 30 * len(old.live) // size) & (width < space.epsilon ** (1 / 3))
        done = ~(width > space.epsilon**0.8) | (level >= _LEVEL_GENERATIONS) | stale

        flags = [
            jnp.full(part.shape, bool(curved_name(leaf.manifold)))
            for leaf, part in zip(space.leaves.values(), old.mean, strict=True)
        ]
        curved = jnp.max(jnp.where(per_coordinate(old.mean, flags), widths, 0))
        spread = new.spread / jnp.maximum(1, curved / _WIDEST_CURVED)
        new = new._replace(spread=spread, level=level, idle=idle, key=key)
        return Move(best, new, jnp.array(False), size, hopeful=True, due=done)

    def _examine(self, objective: Objective, at: Point, memory: Any, may_polish: Array) -> Finding:
        """Tries pairs of opposite steps in random directions, at every scale down to rounding."""
        space, x, pairs = objective.space, at.x, self._size(objective.space) // 2
        scales = int(math.log(space.epsilon**0.7, 1 / 8)) + 1

        def poll(i: Array, best: Point) -> Point:
            z = jax.random.normal(
                jax.random.fold_in(memory.key, i), (pairs, size_of(x)), space.dtype
            )
            rows = jnp.concatenate([z, -z]) * 8 ** -i.astype(space.dtype)
            usual = usual_size(space, x)
            steps = jax.vmap(lambda row: times(usual, from_row(space, x, row)))(rows)
            return _sample(objective, x, steps, best)[1]

        best = repeat(scales, poll, at)
        gained = best.value < at.value - 4 * objective.noise(at)
        failed = objective.has_run_away(at)
        status = jnp.where(failed, int(Status.UNBOUNDED), int(Status.CONVERGED)).astype(jnp.int32)
        return Finding(best, gained & ~failed, jnp.array(False), status, 2 * pairs * scales)


def _sample(objective: Objective, x: Arrays, steps: Arrays, best: Point) -> tuple[Array, Point]:
    """The values at the ends of these steps, and the lowest of those points and `best`."""
    ends = jax.vmap(lambda u: objective.evaluate(objective.space.retract(x, u)))(steps)
    values = jnp.where(ends.finite, ends.value, jnp.inf)
    lowest = partitioned(_take, ends, jnp.argmin(values))
    return values, select(values.min() < best.value, lowest, best)


def _take(tree: Any, places: Array) -> Any:
    return jax.tree.map(lambda part: part[places], tree)


def _mixed(weights: Array, axes: Arrays) -> Arrays:
    """For each row of `weights`, that combination of the axes."""
    return [
        matmul(weights.astype(part.dtype), part.reshape(len(part), -1)).reshape(
            len(weights), *part.shape[1:]
        )
        for part in axes
    ]


def _centred(space: Space, x: Arrays, old: _Distribution) -> _Distribution:
    """A round distribution at `x`."""
    rows = to_rows(space, x, spanning(space, x))
    # The rows are those of a projection, whose singular values are 0 or at least 1.
    _, sizes, basis = lapack.svd(rows)
    live, wide = (sizes > 0.5).astype(space.dtype), [jnp.maximum(far, 1) for far in reach(space, x)]

    def axis(row: Array, weight: Array) -> Arrays:
        return scale(weight, times(wide, normalized(space, x, from_row(space, x, row))[0]))

    return old._replace(mean=x, axes=jax.vmap(axis)(basis, live), live=live)


def _adapted(space: Space, old: _Distribution, z: Array) -> _Distribution:
    """The distribution after samples `z`, best first. The rates are those of Hansen's table 1."""
    n, ranks = jnp.maximum(old.live.sum(), 1), np.log((len(z) + 1) / 2 / np.arange(1, len(z) + 1))
    good, bad = (np.maximum(side, 0) / np.maximum(side, 0).sum() for side in (ranks, -ranks))
    mass, bad_mass = float(1 / np.sum(good**2)), float(1 / np.sum(bad**2))
    good_weights, bad_weights = jnp.asarray(good, z.dtype), jnp.asarray(bad, z.dtype)
    spread_rate = (mass + 2) / (n + mass + 5)
    shape_rate = (4 + mass / n) / (n + 4 + 2 * mass / n)
    rank_one = 2 / ((n + 1.3) ** 2 + mass)
    rank_many = jnp.minimum(1 - rank_one, 2 * (mass - 1.75 + 1 / mass) / ((n + 2) ** 2 + mass))
    # The worse half shrinks the covariance along itself, by little enough to keep it definite.
    against = jnp.minimum(1 + rank_one / rank_many, 1 + 2 * bad_mass / (mass + 2))
    against = jnp.minimum(against, (1 - rank_one - rank_many) / (n * rank_many))

    def extended(path: Array, rate: Array, step: Array) -> Array:
        return (1 - rate) * path + jnp.sqrt(rate * (2 - rate) * mass) * step

    shift, age = matmul(good_weights[None], z)[0], old.age + 1
    spread_path = extended(old.spread_path, spread_rate, shift)
    travel = jnp.sqrt(jnp.sum(spread_path**2)) / (jnp.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2)))
    warmed = jnp.sqrt(1 - (1 - spread_rate) ** (2 * age.astype(z.dtype)))
    steady = (travel < warmed * (1.4 + 2 / (n + 1))).astype(z.dtype)
    path = extended(old.shape_path, shape_rate, steady * shift)

    weights = good_weights - against * bad_weights * n * safe_reciprocal(jnp.sum(z**2, 1))
    kept = (
        1
        - rank_one * (1 - (1 - steady) * shape_rate * (2 - shape_rate))
        - rank_many * (1 - against)
    )
    covariance = jnp.diag(jnp.where(old.live > 0, kept, 1)) + rank_one * jnp.outer(path, path)
    factor = lapack.cholesky(covariance + rank_many * matmul(z.T * weights[None], z))

    step = [part[0] for part in _mixed(old.spread * shift[None], old.axes)]
    mean = space.retract(old.mean, step)

    def follow(u: Arrays) -> Arrays:
        return space.each("project_tangent", mean, space.transport_along(old.mean, step, mean, u))

    damping = 1 + spread_rate + 2 * jnp.maximum(0, jnp.sqrt((mass - 1) / (n + 1)) - 1)
    return old._replace(
        mean=mean,
        axes=jax.vmap(follow)(_mixed(factor.T, old.axes)),
        spread=old.spread * jnp.exp(jnp.minimum(spread_rate / damping * (travel - 1), 1)),
        spread_path=spread_path,
        shape_path=lapack.solve_lower(factor, path[:, None])[:, 0],
        age=age,
    )

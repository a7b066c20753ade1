"""What evaluations near a point show: its rounding, and the lowest value along a line."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, add, scale, select
from rgeo._numerics.loops import repeat, while_loop
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._units import PROBES, scatter, sizes, times

_MOST_TRIALS, _HALVINGS = 48, 5


def rounding(objective: Objective, at: Point, units: Arrays) -> tuple[Array, Arrays]:
    """How far the value, and each part of the scaled gradient, move when the point is rounded."""
    space, x = objective.space, at.x
    gradient = space.each("gradient", x, times(units, at.egrad))

    def probe(i: Array, most: tuple[Array, Arrays]) -> tuple[Array, Arrays]:
        nudges = zip(x, scatter(x, -2 - i), strict=True)
        near = objective.evaluate([part * (1 + 2 * space.epsilon * z) for part, z in nudges])
        change = add(space.each("gradient", near.x, times(units, near.egrad)), -1, gradient)
        found = sizes(space, x, space.each("project_tangent", x, change))

        def larger(old: Array, new: Array) -> Array:
            return jnp.where(near.finite, jnp.fmax(old, 2 * new), old)

        return larger(most[0], jnp.abs(near.value - at.value)), list(map(larger, most[1], found))

    return repeat(PROBES, probe, (jnp.zeros_like(at.value), scale(0, units)))


def onto_bounds(objective: Objective, at: Point) -> tuple[Point, Array]:
    """A point just downhill, and whether a bound there takes up most of the slope.

    The gap to a bound can be too small to show in the value, and yet too large to count as contact.
    """
    space, down, noise = objective.space, at.downhill, objective.noise(at)
    length = jnp.minimum(
        64 * noise / at.grad_norm, space.epsilon**0.5 * objective.extent(at.x, down)
    )
    end = objective.evaluate(space.retract(at.x, scale(length, down)))
    return end, end.finite & (end.value <= at.value + noise) & (end.grad_norm < at.grad_norm / 2)


class _Exploration(NamedTuple):
    """`level` is the longest multiple of the step that was no higher, and `high` a higher one."""

    share: Array
    level: Array
    high: Array
    first: Point
    lowest: Point
    trials: Array
    done: Array


def explore(
    objective: Objective,
    at: Point,
    step: Arrays,
    wanted: Array,
    once: Array,
    rise: Array,
    drift: ArrayLike = 0,
) -> tuple[Point, Point, Array]:
    """The end of `step`, the lowest point along it, and the number of evaluations.

    It goes by values alone, so that neither a wrong gradient nor a slope of 0 misleads it. A value
    counts as higher if it is so by `rise`. With `once`, a level first trial is the last; with an
    infinite `rise` too, any that does not gain. Rounding grows with the point, so a value counts as
    lower only by `drift` for each length of the step: else a level valley would lead off for ever.
    """
    space, seen = objective.space, at.value - objective.noise(at)

    def try_one(s: _Exploration) -> _Exploration:
        end = objective.evaluate(space.retract(at.x, scale(s.share, step)))
        found = s.lowest.value < seen
        lower = end.finite & (end.value < jnp.minimum(s.lowest.value, at.value - s.share * drift))
        higher = ~(end.finite & (end.value <= at.value + rise))
        level, high = jnp.where(higher, s.level, s.share), jnp.where(higher, s.share, s.high)
        # A plateau may hide a dip before the value rises.
        inward = jnp.where(level > 0, (level + high) / 2, high / 4)
        share = jnp.where(jnp.isinf(high), s.share * jnp.where(s.trials > 1, 8, 2), inward)
        done = jnp.where(found, ~lower, (end.value < seen) & lower & jnp.isfinite(high))
        done |= once & ~found & ~higher & ~(end.value < seen)
        done |= (high - level <= level / 2**_HALVINGS) | (s.trials + 1 >= _MOST_TRIALS)
        first, lowest = select(s.trials == 0, end, s.first), select(lower, end, s.lowest)
        return _Exploration(share, level, high, first, lowest, s.trials + 1, done)

    one = jnp.ones_like(at.value)
    start = _Exploration(one, 0 * one, jnp.inf * one, at, at, jnp.zeros((), jnp.int32), ~wanted)
    last = while_loop(lambda s: ~s.done, try_one, start)
    return last.first, last.lowest, last.trials

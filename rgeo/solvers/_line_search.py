"""Choosing a step length.

The search brackets a step that meets the strong Wolfe conditions (Nocedal and Wright, "Numerical
Optimization", 2006, section 3.5). Where rounding blurs the values it goes by slopes alone, as
Hager and Zhang's does (2005). Slopes are in units of the first one, so no scale of the objective
overflows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, scale, select
from rgeo._numerics.loops import while_loop
from rgeo.solvers._objective import Objective, Point

_MOST_TRIALS = 40


class Step(NamedTuple):
    """A step along a direction of unit length. One of length 0 is a failure.

    Attributes:
        end: Where it ends.
        heading: The direction, transported there.
        length: Its length.
        slope: The slope there, where that at the start is -1.
        share: How much of the gain that the slope promised is left, if a bound stopped the step.
    """

    end: Point
    heading: Arrays
    length: Array
    slope: Array
    share: Array


class _Trial(NamedTuple):
    """`excess` is the height above the line of sufficient decrease, and `tilt` is its slope."""

    length: Array
    excess: Array
    tilt: Array


class _Search(NamedTuple):
    length: Array
    short: _Trial
    long: _Trial
    best: Step
    trials: Array
    done: Array


def take(objective: Objective, start: Point, unit: Arrays, fall: Array, length: Array) -> Step:
    """The step of this length along `unit`, where the slope at the start is `-fall`."""
    space = objective.space
    u = scale(length, unit)
    end = objective.evaluate(space.retract(start.x, u))
    heading = space.transport_along(start.x, u, end.x, unit)
    share = jnp.ones_like(fall)
    if lost := space.held_back(start.x, u, end.x):
        share += space.inner(start.x, start.grad, lost) / (fall * length)
        share = jnp.where((share > 0) & (share < 1), share, 1)
    return Step(end, heading, length, space.inner(end.x, end.grad, heading) / fall, share)


def search(
    objective: Objective,
    start: Point,
    unit: Arrays,
    fall: Array,
    guess: Array,
    *,
    decrease: float = 1e-4,
    flatness: ArrayLike = 0.9,
) -> tuple[Step, Array]:
    """A step that gains `decrease` of what the slope promises and ends `flatness` as steep.

    Failing that, the lowest step with a visible gain. Also gives the number of evaluations.
    """
    extent = objective.extent(start.x, unit)
    zero, one = jnp.zeros_like(fall), jnp.ones_like(fall)

    def try_one(s: _Search) -> _Search:
        step = take(objective, start, unit, fall, s.length)
        blurred = objective.is_blurred(start, step.end, s.length / extent)
        rise = (step.end.value - start.value) / fall
        rise = jnp.where(blurred, s.length * (step.slope - 1) / 2, rise)
        excess = jnp.where(step.end.finite, rise + decrease * s.length * step.share, jnp.nan)
        trial = _Trial(s.length, excess, step.slope + decrease)

        accepted = (excess <= 0) & (jnp.abs(step.slope) <= flatness)
        lower = (excess <= 0) & ~blurred & (step.end.value < s.best.end.value)
        best = select(accepted | lower, step, s.best)
        go_on = (excess <= 0) & (trial.tilt < 0) & (blurred | (excess <= s.short.excess))
        short, long = select(go_on, trial, s.short), select(go_on, s.long, trial)

        # Transported slopes are inexact over a long step, so a narrow bracket is settled for.
        narrowest = jnp.where(best.length > 0, short.length / 16, objective.space.epsilon * extent)
        done = accepted | ~(long.length - short.length > narrowest) | (s.trials + 1 >= _MOST_TRIALS)
        return _Search(_next_length(short, long, decrease), short, long, best, s.trials + 1, done)

    first = _Search(
        jnp.maximum(guess, objective.space.epsilon * extent),
        _Trial(zero, zero, decrease - one),
        _Trial(jnp.inf * one, jnp.nan * one, jnp.nan * one),
        Step(start, unit, zero, -one, one),
        jnp.zeros((), jnp.int32),
        ~(fall > 0),
    )
    last = while_loop(lambda s: ~s.done, try_one, first)
    return last.best, last.trials


def _next_length(short: _Trial, long: _Trial, decrease: float) -> Array:
    # With no bracket yet: where the slope would reach 0 if it went on changing as it has.
    change = jnp.maximum(short.tilt + 1 - decrease, 1 / 32)
    further = short.length * jnp.maximum((1 - decrease) / change, 1.1)

    # Within one: the minimum of the cubic through both ends. A NaN at the far end backs off.
    width = long.length - short.length
    bend = short.tilt + long.tilt - 3 * (long.excess - short.excess) / width
    root = jnp.sqrt(bend**2 - short.tilt * long.tilt)
    share = 1 - (long.tilt + root - bend) / (long.tilt - short.tilt + 2 * root)
    share = jnp.where(jnp.isfinite(share), jnp.clip(share, 1 / 64, 0.9), 1 / 4)
    return jnp.where(jnp.isinf(width), further, short.length + share * width)

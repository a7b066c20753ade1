"""Whether a point at which a method has stopped gaining is a minimum.

No gradient norm can tell: a steep direction hides the slope along a valley. So the point is put
to the test. Newton's step, a direction without curvature and one of negative curvature are each
tried, in units that even out the parameters' scales. If one gains, the solve goes on from there.
If none does, the point is a minimum provided that none promised a gain either.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import curved_name
from rgeo._leaves.space import Arrays, Space, add, scale, select
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import repeat, when, while_loop
from rgeo.solvers._linear import Solution, calibrated, conjugate_gradients, normalized
from rgeo.solvers._coordinates import size_of, tangent
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._result import Status
from rgeo.solvers._units import PROBES, Model, balanced, everywhere, scatter, sizes, times

# The most Hessian products for Newton's step, and in the search for negative curvature.
_NEWTON_PRODUCTS, _SADDLE_PRODUCTS = 1000, 50
_MOST_TRIALS, _HALVINGS = 48, 5
# The directions, in the order in which they are tried.
_NEWTON, _FLAT, _SADDLE = range(3)


class Finding(NamedTuple):
    """What an examination found.

    Attributes:
        end: A better point, or the same one.
        gained: Whether its value is visibly lower.
        polished: Whether it is only nearer to where the gradient vanishes.
        status: The verdict, if it is neither.
    """

    end: Point
    gained: Array
    polished: Array
    status: Array
    evals: ArrayLike = 0
    hessian_evals: ArrayLike = 0


class _Inquiry(NamedTuple):
    attempt: Array
    solution: Solution
    promise: Array
    newton_end: Point
    finding: Finding


def examine(objective: Objective, at: Point, may_polish: Array) -> Finding:
    """Looks for a better point than `at`, and judges `at` in case there is none."""
    space, x, model = objective.space, at.x, balanced(objective, at)
    noise, flat = objective.noise(at), 2 * space.epsilon
    jitter, blur = _rounding(objective, at, model)
    noise_seen = jnp.maximum(noise, jitter)
    downhill, slope = normalized(space, x, scale(-1, model.gradient))
    pairs = zip(sizes(space, x, model.gradient), blur, strict=True)
    resolved = everywhere([size <= most for size, most in pairs])

    # What is left of the gradient must be unable to hide a gain along the flattest valley.
    wanted = jnp.maximum(_least(space, blur) / 2, space.epsilon**0.5 / 16 * slope)
    wanted = jnp.minimum(flat**0.5 * jnp.sqrt(noise), jnp.where(resolved, jnp.inf, wanted))
    tolerance = jnp.maximum(wanted * safe_reciprocal(slope), space.epsilon)
    anywhere = normalized(space, x, times(_live(model), tangent(space, x, scatter(x, -1))))[0]
    count = size_of(x)

    def solve(s: _Inquiry) -> _Inquiry:
        newton = s.attempt == _NEWTON
        b = select(newton, downhill, anywhere)
        # Without negative curvature, the iteration soon wears away a vector's every part.
        enough = jnp.where(newton, tolerance, 0.01 / count**0.5)
        most = jnp.minimum(jnp.where(newton, _NEWTON_PRODUCTS, _SADDLE_PRODUCTS), 5 * count + 5)
        given = model.precondition and calibrated(space, x, model.precondition, b)[0]
        found = conjugate_gradients(space, x, model.hessian, b, enough, most, given, flat=flat)
        products = s.finding.hessian_evals + found.products
        return s._replace(solution=found, finding=s.finding._replace(hessian_evals=products))

    def attempt(s: _Inquiry) -> _Inquiry:
        s, newton = when(s.attempt != _FLAT, solve, s), s.attempt == _NEWTON
        heading = normalized(space, x, s.solution.heading)[0]
        fall = slope * space.inner(x, downhill, heading)
        # Along it, a curvature of 1 would just show at this length.
        visible = jnp.where(fall < 0, -8, 8) * jnp.sqrt(noise)
        step = select(newton, scale(slope, s.solution.u), scale(visible, heading))
        step = times(model.units, step)
        wanted = jnp.where(newton, s.solution.gain > 0, s.solution.cut_short)
        foretold = slope * (slope * s.solution.gain)
        level = newton & (foretold <= noise)
        end, lowest, trials = _explore(objective, at, step, wanted, level, noise_seen)

        # A flat direction promises what its slope would gain over the parameters' own size.
        unit, size = normalized(space, x, times(model.units, heading))
        straight = jnp.abs(fall) * objective.extent(x, unit) * safe_reciprocal(size)
        promise = jnp.where(
            newton,
            jnp.where(_is_short(space, x, step), 0, foretold),
            jnp.where(wanted & (s.attempt == _FLAT), straight, 0),
        )
        newton_end = select(newton, end, s.newton_end)
        gained = lowest.value < at.value - noise
        polished = may_polish & ~resolved & ~gained & (s.attempt == _FLAT)
        polished &= newton_end.finite & (newton_end.value <= at.value + noise_seen)
        polished &= ~everywhere([a == b for a, b in zip(newton_end.x, x, strict=True)])
        finding = s.finding._replace(
            end=select(gained, lowest, select(polished, newton_end, at)),
            gained=gained,
            polished=polished,
            evals=s.finding.evals + trials,
        )
        return _Inquiry(s.attempt + 1, s.solution, s.promise + promise, newton_end, finding)

    def goes_on(s: _Inquiry) -> Array:
        return (s.attempt <= _SADDLE) & ~s.finding.gained & ~s.finding.polished

    zero, count0, no = jnp.zeros_like(slope), jnp.zeros((), jnp.int32), jnp.array(False)
    blank = Solution(downhill, zero, zero, zero, downhill, count0, no)
    finding = Finding(at, no, no, count0, count0 + 1 + PROBES, model.products)
    last = while_loop(goes_on, attempt, _Inquiry(count0, blank, zero, at, finding))

    failure = jnp.where(
        slope <= 4 * jnp.sqrt(noise_seen), int(Status.STALLED), int(Status.LINE_SEARCH_FAILED)
    )
    status = jnp.where((last.promise <= noise_seen) & jnp.isfinite(noise_seen), int(Status.CONVERGED), failure)
    return last.finding._replace(status=status.astype(jnp.int32))


def _rounding(objective: Objective, at: Point, model: Model) -> tuple[Array, Arrays]:
    """How far the value, and each part of the scaled gradient, move when the point is rounded."""
    space, x = objective.space, at.x

    def probe(i: Array, most: tuple[Array, Arrays]) -> tuple[Array, Arrays]:
        nudges = zip(x, scatter(x, -2 - i), strict=True)
        near = objective.evaluate([part * (1 + 2 * space.epsilon * z) for part, z in nudges])
        change = add(
            space.each("gradient", near.x, times(model.units, near.egrad)), -1, model.gradient
        )
        found = sizes(space, x, space.each("project_tangent", x, change))

        def larger(old: Array, new: Array) -> Array:
            return jnp.where(near.finite, jnp.fmax(old, 2 * new), old)

        return larger(most[0], jnp.abs(near.value - at.value)), list(map(larger, most[1], found))

    return repeat(PROBES, probe, (jnp.zeros_like(at.value), scale(0, model.units)))


class _Exploration(NamedTuple):
    """`level` is the longest multiple of the step that was no higher, and `high` a higher one."""

    share: Array
    level: Array
    high: Array
    first: Point
    lowest: Point
    trials: Array
    done: Array


def _explore(
    objective: Objective, at: Point, step: Arrays, wanted: Array, once: Array, rise: Array
) -> tuple[Point, Point, Array]:
    """The end of `step`, the lowest point along it, and the number of evaluations.

    It goes by values alone, so that neither a wrong gradient nor a slope of 0 misleads it.
    """
    space, seen = objective.space, at.value - objective.noise(at)

    def try_one(s: _Exploration) -> _Exploration:
        end = objective.evaluate(space.retract(at.x, scale(s.share, step)))
        found = s.lowest.value < seen
        lower = end.finite & (end.value < s.lowest.value)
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


def _is_short(space: Space, x: Arrays, step: Arrays) -> Array:
    """Whether a step changes only the lower half of each parameter's digits.

    A parameter that tends to 0 has no digits of its own, and goes by its size at the start.
    """
    usual = functools.reduce(
        jnp.maximum, (jnp.max(jnp.abs(part), initial=0).astype(space.dtype) for part in space.start)
    )
    short = []
    for leaf, start, part, size in zip(
        space.leaves.values(), space.start, x, sizes(space, x, step), strict=True
    ):
        floor = jnp.minimum(1, jnp.where(start == 0, usual.astype(size.dtype), jnp.abs(start)))
        reach = 1 if curved_name(leaf.manifold) else jnp.maximum(jnp.abs(part), floor)
        short.append(size <= space.epsilon**0.5 * reach)
    return everywhere(short)


def _least(space: Space, arrays: Arrays) -> Array:
    each = (jnp.min(part, initial=jnp.inf).astype(space.dtype) for part in arrays)
    return functools.reduce(jnp.minimum, each)


def _live(model: Model) -> Arrays:
    return [unit > 0 for unit in model.units]

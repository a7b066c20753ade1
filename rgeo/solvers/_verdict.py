"""Whether a point at which a method has stopped gaining is a minimum.

No gradient norm can tell: a steep direction hides the slope along a valley. So the point is put
to the test. Newton's step, a direction without curvature and one of negative curvature are each
tried, in units that even out the parameters' scales. A valley may bend, so a direction without
curvature is also followed by leaps, each with Newton's steps back to the floor. If anything gains,
the solve goes on from there. If not, the point is a minimum provided that nothing promised a gain.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, scale, select
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import while_loop
from rgeo.solvers._coordinates import size_of, tangent
from rgeo.solvers._linear import Solution, calibrated, conjugate_gradients, normalized
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._probing import explore, onto_bounds, rounding
from rgeo.solvers._result import Status
from rgeo.solvers._units import (
    PROBES,
    balance,
    everywhere,
    scaled,
    scatter,
    sizes,
    times,
    usual_size,
)

# The most Hessian products for Newton's step, and for any other direction.
_NEWTON_PRODUCTS, _OTHER_PRODUCTS = 1000, 50
# The stages, in order. Each leap is followed by at most so many steps back to the floor.
_NEWTON, _FLAT, _SADDLE, _LEAPING = range(4)
_RETURNS = 5
# As shares of the parameters' own size.
_LEAPS = 1 / 16, -1 / 16, 1 / 128, -1 / 128, 1 / 1024, -1 / 1024


class Finding(NamedTuple):
    """What an examination found.

    Attributes:
        end: A better point, or the same one.
        gained: Whether its value is visibly lower.
        polished: Whether it is only nearer to where the gradient vanishes.
        status: The verdict, if it is neither. With `RUNNING`, the method goes on as it was.
    """

    end: Point
    gained: Array
    polished: Array
    status: Array
    evals: ArrayLike = 0
    hessian_evals: ArrayLike = 0


class _Inquiry(NamedTuple):
    """`here` is where the stage starts, and `valley` the last heading that was flat, or 0."""

    stage: Array
    here: Point
    solution: Solution
    valley: Arrays
    promise: Array
    newton_end: Point
    finding: Finding


def examine(objective: Objective, at: Point, may_polish: Array) -> Finding:
    """Looks for a better point than `at`, and judges `at` in case there is none."""
    space, x, count = objective.space, at.x, size_of(at.x)
    units, products = balance(objective, at)
    noise, (jitter, blur) = objective.noise(at), rounding(objective, at, units)
    noise_seen = jnp.maximum(noise, jitter)
    gradient = space.each("gradient", x, times(units, at.egrad))
    steepness, parts = space.norm(x, gradient), sizes(space, x, gradient)
    level = 4 * jnp.sqrt(noise_seen)  # A slope whose gain, at a curvature of 1, is about the noise.
    in_valley = steepness <= level
    resolved = everywhere([size <= most for size, most in zip(parts, blur, strict=True)])

    # What is left of the gradient must be unable to hide a gain along the flattest valley.
    left = jnp.maximum(_least(space, blur) / 2, space.epsilon**0.5 / 16 * steepness)
    left = jnp.minimum(
        jnp.sqrt(2 * space.epsilon) * jnp.sqrt(noise), jnp.where(resolved, jnp.inf, left)
    )
    tolerance = jnp.maximum(left * safe_reciprocal(steepness), space.epsilon)
    anywhere = times([unit > 0 for unit in units], tangent(space, x, scatter(x, -1)))

    def attempt(s: _Inquiry) -> _Inquiry:
        y, model = s.here.x, scaled(objective, s.here, units)
        leap, returns = jnp.divmod(s.stage - _LEAPING, 1 + _RETURNS)
        first, saddle = s.stage == _NEWTON, s.stage == _SADDLE
        leaping = (leap >= 0) & (returns == 0)
        newton = first | ((leap >= 0) & ~leaping)
        b, slope = normalized(space, y, select(saddle, anywhere, scale(-1, model.gradient)))

        # Without negative curvature, the iteration soon wears away a vector's every part.
        enough = jnp.where(first, tolerance, jnp.where(saddle, 0.01 / count**0.5, 1e-3))
        most = jnp.minimum(jnp.where(first, _NEWTON_PRODUCTS, _OTHER_PRODUCTS), 5 * count + 5)
        most = jnp.where(newton | saddle, most, 0)
        flat = jnp.where(first, 2, 64).astype(space.dtype) * space.epsilon
        given = model.precondition and calibrated(space, y, model.precondition, b)[0]
        found = conjugate_gradients(space, y, model.hessian, b, enough, most, given, flat=flat)
        solution = select(newton | saddle, found, s.solution)

        heading = normalized(space, y, select(leaping, s.valley, solution.heading))[0]
        fall = -space.inner(y, model.gradient, heading)
        unit, size = normalized(space, y, times(units, heading))
        extent = objective.extent(y, unit, 0) * safe_reciprocal(size)
        # Along the heading, a curvature of 1 would just show at this length.
        visible = jnp.where(fall < 0, -8, 8).astype(space.dtype) * jnp.sqrt(noise)
        share = lax.select_n(jnp.maximum(leap, 0), *(jnp.full_like(extent, s) for s in _LEAPS))
        length = jnp.where(leaping, share * extent, visible)
        step = times(units, select(newton, scale(slope, solution.u), scale(length, heading)))
        wanted = leaping | jnp.where(newton, solution.gain > 0, solution.cut_short)
        foretold = slope * (slope * solution.gain)
        once, rise = (
            leaping | (newton & (foretold <= noise)),
            jnp.where(leaping, jnp.inf, noise_seen),
        )
        along, far = normalized(space, y, step)
        drift = noise_seen * (far / objective.extent(y, along))
        end, lowest, trials = explore(objective, s.here, step, wanted, once, rise, drift)

        # A flat direction promises what its slope would gain over the parameters' own size.
        span = objective.extent(y, unit) * safe_reciprocal(size)
        # One that hardly matters can make that size tiny. A steep slope then still promises what
        # it would gain against a curvature of 1.
        gentle = jnp.abs(fall) <= level
        slight = gentle | _is_short(space, x, times(units, scale(fall, heading)))
        span = jnp.where(slight, span, jnp.maximum(span, jnp.abs(fall)))
        promise = jnp.where(first & ~_is_short(space, x, step), foretold, s.promise)
        promise += jnp.where(wanted & (s.stage == _FLAT), jnp.abs(fall) * span, 0)
        # At a corner of a polytope the metric has a tip, round which the slope turns within a tiny
        # part of that size. A direction that bends down there, and shows no gain, is no valley.
        sharp = -solution.curvature * span > 64 * steepness
        if space.has_tips:
            # The curvature may happen to be slight. The turn then shows in the first trial: a
            # straight step of length l leaves a floor of radius r by l² / 2r.
            climb = jnp.where(end.finite, jnp.maximum(end.value - at.value - noise_seen, 0), 0)
            sharp |= jnp.sqrt(8 * climb) * span > 64 * length**2
        bends_down = -solution.curvature > 64 * space.epsilon
        at_tip = space.is_curved & in_valley & (s.stage == _FLAT) & bends_down & sharp
        promise = jnp.where(at_tip, 0, promise)
        newton_end = select(first, end, s.newton_end)
        gained = lowest.value < at.value - jnp.where(leap >= 0, noise_seen, noise)
        polished = may_polish & ~resolved & ~gained & (s.stage == _FLAT)
        polished &= newton_end.finite & (newton_end.value <= at.value + noise_seen)
        polished &= ~everywhere([a == b for a, b in zip(newton_end.x, x, strict=True)])
        finding = s.finding._replace(
            end=select(gained, lowest, select(polished, newton_end, at)),
            gained=gained,
            polished=polished,
            evals=s.finding.evals + trials + 1,
            hessian_evals=s.finding.hessian_evals + found.products,
        )

        falls = (lowest.value < s.here.value - noise) & (returns < _RETURNS)
        stays_away = (leap >= 0) & jnp.where(leaping, end.finite, falls)
        stage = s.stage + 1 + jnp.where((leap >= 0) & ~stays_away, _RETURNS - returns, 0)
        here = select(stays_away, select(leaping, end, lowest), at)
        valley = select((leap < 0) & solution.cut_short & gentle, heading, s.valley)
        return _Inquiry(stage, here, solution, valley, promise, newton_end, finding)

    def goes_on(s: _Inquiry) -> Array:
        has_valley = ~everywhere([part == 0 for part in s.valley])
        stages = _LEAPING + jnp.where(has_valley, len(_LEAPS) * (1 + _RETURNS), 0)
        return (s.stage < stages) & ~s.finding.gained & ~s.finding.polished

    zero, none, no = jnp.zeros_like(noise), jnp.zeros((), jnp.int32), jnp.array(False)
    still = [jnp.zeros_like(part) for part in x]
    blank = Solution(still, zero, zero, zero, still, zero, none, no)
    finding = Finding(at, no, no, none, none + 1 + PROBES, products)
    last = while_loop(goes_on, attempt, _Inquiry(none, at, blank, still, zero, at, finding))

    failure = jnp.where(in_valley, int(Status.STALLED), int(Status.LINE_SEARCH_FAILED))
    converged = (last.promise <= noise_seen) & jnp.isfinite(noise_seen)
    status = jnp.where(converged, int(Status.CONVERGED), failure)
    finding = last.finding._replace(status=status.astype(jnp.int32))
    if not space.is_closed:
        return finding
    end, touches = onto_bounds(objective, at)
    settled = select(touches & ~finding.gained, finding._replace(end=end, polished=~no), finding)
    return settled._replace(evals=finding.evals + 1)


def _is_short(space: Space, x: Arrays, step: Arrays) -> Array:
    """Whether a step changes only the lower half of each parameter's digits."""
    pairs = zip(sizes(space, x, step), usual_size(space, x), strict=True)
    return everywhere([size <= space.epsilon**0.5 * usual for size, usual in pairs])


def _least(space: Space, arrays: Arrays) -> Array:
    each = (jnp.min(part, initial=jnp.inf).astype(space.dtype) for part in arrays)
    return functools.reduce(jnp.minimum, each)

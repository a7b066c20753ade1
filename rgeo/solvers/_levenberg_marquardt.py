"""Gauss-Newton steps, held short in units that the Jacobian's columns give.

Moré, "The Levenberg-Marquardt Algorithm: Implementation and Theory" (1978). The damping follows
Nielsen's rule (1999), and a step bends with its valley as in Transtrum and Sethna, "Improvements
to the Levenberg-Marquardt Algorithm for Nonlinear Least-Squares Minimization" (2012).
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, add, scale, select
from rgeo._numerics.guards import safe_reciprocal
from rgeo.solvers._domain import Domain, over, within
from rgeo.solvers._jacobians import Jacobian
from rgeo.solvers._line_search import Step
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._residuals import Linearized

_FIRST_DAMPING = 0.01
# A parameter is scaled as if a change of its own size moved the residuals by this share or more.
# Else one that hardly matters at a bad start would be sent arbitrarily far.
_LEAST_EFFECT = 0.1


class _Damping(NamedTuple):
    """`growth` is the factor for `damping` after a failed step.

    `norms` are the columns' recent norms, and `foretold` is the gain that the last step promised.
    """

    damping: Array
    growth: Array
    norms: Arrays
    foretold: Array
    is_settled: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class LevenbergMarquardt(Method):
    """For an objective of `Residuals`. `jacobian` does the linear algebra."""

    jacobian: type[Jacobian]

    # It finds units of its own.
    _first_test: ClassVar[int] = 100

    def _init(self, domain: Domain, step_size: ArrayLike | None) -> _Damping:
        one, norms = jnp.ones((), domain.dtype), [jnp.zeros_like(x.real) for x in domain.start]
        return _Damping(_FIRST_DAMPING * one, 2 * one, norms, jnp.inf * one, jnp.array(False))

    def _resume(self, memory: _Damping, step: Step) -> _Damping:
        damping = jnp.minimum(memory.damping, _FIRST_DAMPING)
        return memory._replace(damping=damping, growth=0 * damping + 2, foretold=damping + jnp.inf)

    def _sees_flat(self, memory: _Damping) -> Array:
        return memory.is_settled

    def _move(self, objective: Any, start: Point, memory: _Damping, step_size: Any) -> Move:
        domain, x, epsilon = objective.domain, start.x, objective.domain.epsilon
        linear = objective.linearized(x)
        jacobian, own = self.jacobian(objective, start, linear), domain.sizes(x, x)
        pull = jnp.sqrt(jnp.sum(linear.pull**2))
        norms = list(map(jnp.maximum, jacobian.norms, scale(0.5, memory.norms)))
        least = scale(_LEAST_EFFECT * pull, list(map(safe_reciprocal, _sizes(domain, own))))
        units = [1 / jnp.where(a > 0, a, 1) for a in map(jnp.maximum, norms, least)]
        # How far rounding the point moves the residuals.
        rounding = epsilon * domain.largest(list(map(jnp.multiply, jacobian.norms, own)))
        # Under less damping, redundant parameters would follow the rounding of their columns.
        floor = max(epsilon**0.8, 2**-32) * pull * safe_reciprocal(domain.largest(over(own, units)))
        floor = jnp.clip(floor, epsilon**2, epsilon**0.5)
        damping = jnp.maximum(memory.damping, floor)

        def square(u: Arrays) -> Array:
            return domain.inner(x, over(u, units), over(u, units))

        damped = jacobian.solve(units, damping)
        u = _within_bounds(objective, start, jacobian, damped.u)
        change, fall = jacobian.apply(u), -domain.inner(x, start.grad, u)
        explained = jnp.sum(change**2)
        foretold, step = fall - explained / 2, u
        if damped.again:
            # A second solve takes out what the straight step missed.
            bend = damped.again(_missed(objective, start, linear, u, change))
            step = select(square(bend) < square(u) / 4, add(u, 1, bend), u)
        heading = add(scale(2, step), -1, u)
        end = objective.evaluate(objective.retract(start, step))

        # A gain too small for the values to show comes from the slopes at both ends.
        gain, blur = start.value - end.value, objective.noise(start) + 4 * rounding * pull
        slope = domain.inner(end.x, end.grad, domain.transport_along(x, step, end.x, heading))
        blurred = (foretold <= blur) & (jnp.abs(gain) <= blur)
        quality = jnp.where(blurred, (fall - slope) / 2, gain) * safe_reciprocal(foretold)
        # Where damping holds the step back, a larger gain may show with less of it.
        is_resolved = fall > rounding**2 + (4 * epsilon * pull) ** 2
        is_timid = blurred & damped.is_restrained & (damping > floor) & (memory.growth == 2)
        taken = jnp.isfinite(gain + slope) & (foretold > 0) & ((quality > 1e-4) | is_timid)
        eased = jnp.maximum(0.1, 1 - (2 * jnp.minimum(quality, 1) - 1) ** 3)
        is_settled = ~damped.is_restrained & (~is_resolved | (fall < 1e-4 * pull**2))
        is_settled &= within(domain.sizes(x, u), scale(0.1, own))
        kept = _Damping(
            damping * jnp.where(taken, jnp.where(is_timid, 0.1, eased), memory.growth),
            jnp.where(taken, 2, 2 * memory.growth),
            norms,
            foretold,
            is_settled,
        )
        closes_in = taken & (is_timid | (foretold < memory.foretold / 2))
        hopeful = closes_in | is_resolved & (damped.is_restrained | ~taken)
        is_rounding = (fall <= rounding**2 / 16) & ~is_timid
        stuck = ~(kept.damping < epsilon**-2) | (fall == 0)
        end, evals = select(taken, end, start), 2 + bool(damped.again)
        return Move(end, kept, fall, evals, damped.products, stuck, hopeful, due=is_rounding)


def _sizes(domain: Domain, own: Arrays) -> Arrays:
    """An entry that passes near 0 goes by its start. One that starts at 0 has no known size."""
    pairs = zip(own, domain.sizes(domain.start, domain.start), strict=True)
    return [jnp.where(first > 0, jnp.maximum(size, first), 0) for size, first in pairs]


def _within_bounds(objective: Objective, at: Point, jacobian: Jacobian, u: Arrays) -> Arrays:
    """The step, bent along the bounds or cut at the first, whichever the model likes better."""
    limits, domain = objective.limits(at), objective.domain
    if not any(limits):
        return u

    def bent(u: Arrays) -> tuple[Arrays, Array]:
        parts = zip(at.x, u, limits, strict=True)
        u = [jnp.clip(v, ends[0] - x, ends[1] - x) if ends else v for x, v, ends in parts]
        return u, domain.inner(at.x, at.grad, u) + jnp.sum(jacobian.apply(u) ** 2) / 2

    whole, cut = bent(u), bent(scale(jnp.minimum(objective.room(at, u), 1), u))
    return select(whole[1] <= cut[1], whole[0], cut[0])


def _missed(objective: Objective, at: Point, linear: Linearized, u: Arrays, change: Array) -> Array:
    return linear.at(objective.retract(at, u)) - linear.residuals - change

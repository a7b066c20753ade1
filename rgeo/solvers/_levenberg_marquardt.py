"""Gauss-Newton steps, held short in units that the Jacobian's columns give.

Moré, "The Levenberg-Marquardt Algorithm: Implementation and Theory" (1978).
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, scale, select
from rgeo._numerics.guards import length, safe_reciprocal
from rgeo._numerics.loops import repeat
from rgeo.solvers._coordinates import (
    flatten,
    from_row,
    per_coordinate,
    require_whole,
    spanning,
    to_rows,
)
from rgeo.solvers._dense import solve_normal, solve_transposed, triangle
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Point
from rgeo.solvers._residuals import Residuals
from rgeo.solvers._result import Status
from rgeo.solvers._trust_region import TrustRegion
from rgeo.solvers._units import PROBES, reach, scatter, sizes, times
from rgeo.solvers._verdict import Finding

_FIRST_DAMPING = 0.01
# A parameter is scaled as if a change of its own size moved the residuals by this share or more.
# Else one that hardly matters at a bad start would be sent arbitrarily far.
_LEAST_EFFECT = 0.1


class _Damping(NamedTuple):
    """`growth` is the factor for `damping` after a failed step; `left`, the last `reducible`.

    `blind` says that the Jacobian has all but lost rank, and the value all but its first digits.
    """

    damping: Array
    growth: Array
    scales: Array
    left: Array
    blind: Array


@dataclasses.dataclass(frozen=True)
class Factorized(Method):
    """Factorises the whole Jacobian. The damping follows Nielsen's rule (1999)."""

    def _init(self, space: Space, step_size: ArrayLike | None) -> _Damping:
        require_whole(space, "matrix_free=False")
        one = jnp.ones((), space.dtype)
        scales = 0 * flatten(space.start)
        return _Damping(_FIRST_DAMPING * one, 2 * one, scales, jnp.inf * one, jnp.array(False))

    def _resume(self, space: Space, memory: _Damping, step_size: ArrayLike | None) -> _Damping:
        return self._init(space, step_size)._replace(blind=memory.blind)

    def _move(self, objective: Any, start: Point, memory: _Damping, step_size: Any) -> Move:
        space, x, epsilon = objective.space, start.x, objective.space.epsilon
        (residuals, change, residuals_at), axes = objective.linearized(x), spanning(space, x)
        jacobian = jax.vmap(change)(axes)
        lower = triangle(jnp.concatenate([jacobian, -residuals[None]]))
        factor, target, size = lower[:-1, :-1], lower[-1, :-1], length(lower[-1], (0,))[0]

        vector = functools.partial(from_row, space, x)
        magnitudes = jax.vmap(lambda row: per_coordinate(x, sizes(space, x, vector(row))), 1, 1)
        columns, far = length(magnitudes(factor), (1,))[:, 0], per_coordinate(x, reach(space, x))
        least = _LEAST_EFFECT * size / jnp.maximum(far, 1)
        scales = jnp.maximum(jnp.maximum(columns, least), memory.scales / 2)
        eye = jnp.eye(len(scales), dtype=space.dtype)
        if space.is_curved:
            # Coordinates that leave the tangent space are held at 0 by equations of their own.
            across = eye - to_rows(space, x, axes)
            factor, target = _with_equations(factor, target, across * columns[:, None])

        units, root = safe_reciprocal(scales), jnp.sqrt(memory.damping)
        damped, goal = _with_equations(factor * units[:, None], target, root * eye)
        y = solve_transposed(damped, goal)
        foretold = (jnp.sum(goal**2) + jnp.sum((root * y) ** 2)) / 2
        # A second solve takes out what the straight step missed, and so follows a bending valley.
        missed = residuals_at(space.retract(x, vector(units * y))) - residuals
        missed -= jnp.sum((units * y)[:, None] * jacobian, 0)
        bend = solve_normal(damped, jnp.sum(units[:, None] * jacobian * missed[None], 1))
        y = jnp.where(jnp.sum(bend**2) < jnp.sum(y**2) / 4, y - bend, y)
        end = objective.evaluate(space.retract(x, vector(units * y)))

        # The part of the residuals that a step could remove, beside the rounding of both.
        reducible, rounding = length(target, (0,))[0], epsilon * length(columns * far, (0,))[0]
        margins = jnp.abs(jnp.diagonal(factor)) - 16 * epsilon * columns
        solved = jnp.all(margins > 0) & (reducible <= rounding + epsilon ** (2 / 3) * size)

        # A gain too small for the values to show is taken on trust while the slope still falls.
        gain, blur = start.value - end.value, rounding * size + 16 * epsilon * start.value
        nearer = reducible < memory.left
        trusted = (foretold <= blur) & (jnp.abs(gain) <= blur)
        held_back = foretold < reducible**2 / 8
        quality = jnp.where(trusted, jnp.where(held_back | nearer, 1, 0.1), gain / foretold)
        taken = end.finite & (quality > 1e-4)
        eased = jnp.maximum(0.1, 1 - (2 * quality - 1) ** 3)
        # Undamped, redundant parameters would follow the rounding of their columns out of range.
        redundant = jnp.any(margins < 0)
        damping = memory.damping * jnp.where(taken, eased, memory.growth)
        damping = jnp.maximum(damping, jnp.where(redundant, epsilon ** (2 / 3), epsilon**4))
        weak = jnp.any(margins < epsilon**0.5 * columns)
        blind = weak & (blur > start.value / 1024) & (blur < start.value / 2)
        kept = _Damping(damping, jnp.where(taken, 2, 2 * memory.growth), scales, reducible, blind)
        opens_up = held_back & (memory.growth == 2) & (damping < memory.damping / 2)
        closes_in = (opens_up & ~redundant) | (reducible < 0.9 * memory.left)
        hopeful = jnp.where(taken, closes_in, foretold > 16 * epsilon * start.value)
        stuck = ~(damping < epsilon**-2)
        return Move(select(taken, end, start), kept, stuck, 3, 0, hopeful, solved & ~blind)

    def _examine(self, objective: Any, at: Point, memory: _Damping, may_polish: Array) -> Finding:
        """Where large terms cancel, a valley that looks level may lead far down."""
        found = super()._examine(objective, at, memory, may_polish)
        doubtful = memory.blind & (found.status == int(Status.CONVERGED))
        return found._replace(status=jnp.where(doubtful, int(Status.STALLED), found.status))


@dataclasses.dataclass(frozen=True)
class MatrixFree(TrustRegion):
    """Takes products with the Jacobian and its transpose, within a trust region."""

    def _model(self, objective: Residuals, start: Point) -> tuple[Any, Any]:  # type: ignore[override]
        space, x = objective.space, start.x
        residuals, change, _ = objective.linearized(x)
        transposed = jax.linear_transpose(change, x)

        def pull(row: Array) -> Arrays:
            return space.each("gradient", x, [jnp.conj(part) for part in transposed(row)[0]])

        def gauss_newton(u: Arrays) -> Arrays:
            return pull(change(u))

        if given := objective.preconditioner(x):
            return gauss_newton, given

        def probe(i: Array, norms: Arrays) -> Arrays:
            return list(map(jnp.hypot, norms, sizes(space, x, pull(scatter([residuals], i)[0]))))

        norms = repeat(2 * PROBES, probe, [jnp.zeros_like(part.real) for part in x])
        size = length(residuals, (0,))[0]
        units = [
            safe_reciprocal(
                jnp.maximum(norm / size.astype(norm.dtype), _LEAST_EFFECT / jnp.maximum(r, 1))
            )
            for norm, r in zip(norms, reach(space, x), strict=True)
        ]
        inverse = safe_reciprocal(size) * (2 * PROBES) ** 0.5
        return gauss_newton, lambda u: times(units, scale(inverse, times(units, scale(inverse, u))))


def _with_equations(factor: Array, target: Array, more: Array) -> tuple[Array, Array]:
    """The factor and target of a problem that also asks for the product with `more` to be 0."""
    lower = triangle(jnp.block([[factor, more], [target[None], jnp.zeros_like(target)[None]]]))
    return lower[:-1, :-1], lower[-1, :-1]

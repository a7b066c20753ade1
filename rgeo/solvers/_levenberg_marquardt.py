"""Gauss-Newton steps, held short in units that the Jacobian's columns give.

Moré, "The Levenberg-Marquardt Algorithm: Implementation and Theory" (1978).
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import curved_name
from rgeo._leaves.space import Arrays, Space, scale, select
from rgeo._numerics.guards import length, safe_reciprocal
from rgeo._numerics.loops import repeat
from rgeo.solvers._coordinates import flatten, per_coordinate, spanning, tangent, unflatten
from rgeo.solvers._dense import back_substitute, triangle
from rgeo.solvers._linear import normalized
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Point
from rgeo.solvers._residuals import Residuals
from rgeo.solvers._trust_region import TrustRegion, attempt
from rgeo.solvers._units import PROBES, scatter, sizes, times

import os
_FIRST_DAMPING = float(os.environ.get("L0", 1e-2))
_KEEP = float(os.environ.get("KEEP", 0.5))
_KAPPA = float(os.environ.get("KAPPA", 0.1))


class _Damping(NamedTuple):
    """`growth` is the factor for `damping` after a failed step; `left`, the last `reducible`."""

    damping: Array
    growth: Array
    scales: Array
    left: Array


@dataclasses.dataclass(frozen=True)
class Factorized(Method):
    """Factorises the whole Jacobian. The damping follows Nielsen's rule (1999)."""

    def _init(self, space: Space, step_size: ArrayLike | None) -> _Damping:
        one = jnp.ones((), space.dtype)
        return _Damping(_FIRST_DAMPING * one, 2 * one, 0 * flatten(space.start), jnp.inf * one)

    def _move(self, objective: Any, start: Point, memory: _Damping, step_size: Any) -> Move:
        space, x, epsilon = objective.space, start.x, objective.space.epsilon
        residuals, change = objective.linearized(x)
        axes = spanning(space, x)
        lower = triangle(jnp.concatenate([jax.vmap(change)(axes), -residuals[None]]))
        factor, target, size = lower[:-1, :-1], lower[-1, :-1], length(lower[-1], (0,))[0]

        def magnitudes(row: Array) -> Array:
            return per_coordinate(x, sizes(space, x, tangent(space, x, unflatten(x, row))))

        columns = length(jax.vmap(magnitudes, 1, 1)(factor), (1,))[:, 0]
        reach = per_coordinate(x, _reach(space, x))
        # A parameter that hardly matters here must not be sent arbitrarily far.
        least = _KAPPA * size / jnp.maximum(reach, 1)
        scales = jnp.maximum(jnp.maximum(columns, least), _KEEP * memory.scales)
        eye = jnp.eye(len(scales), dtype=space.dtype)
        if any(curved_name(leaf.manifold) for leaf in space.leaves.values()):
            # Coordinates that leave the tangent space are held at 0 by equations of their own.
            across = eye - jax.vmap(lambda u: flatten(space.each("to_frame", x, u)))(axes)
            lower = _with_equations(factor, target, across * columns[:, None])
            factor, target = lower[:-1, :-1], lower[-1, :-1]

        units = safe_reciprocal(scales)
        scaled, root = factor * units[:, None], jnp.sqrt(memory.damping)
        y = back_substitute(_with_equations(scaled, target, root * eye))
        foretold = jnp.sum(jnp.sum(y[:, None] * scaled, 0) ** 2) / 2 + jnp.sum((root * y) ** 2)
        unit, distance = normalized(space, x, tangent(space, x, unflatten(x, units * y)))
        end, quality, _ = attempt(objective, start, unit, distance, foretold / start.grad_norm)

        # The part of the residuals that a step could remove, beside the rounding of both.
        reducible = length(target, (0,))[0]
        rounding = epsilon * length(columns * reach, (0,))[0] + epsilon ** (2 / 3) * size
        full_rank = jnp.all(jnp.abs(jnp.diagonal(factor)) > 16 * epsilon * columns)
        solved = full_rank & (reducible <= rounding)

        taken = quality > 1e-4
        factor = jnp.where(taken, jnp.maximum(0.1, 1 - (2 * quality - 1) ** 3), memory.growth)
        damping = jnp.maximum(memory.damping * factor, epsilon**4)
        kept = _Damping(damping, jnp.where(taken, 2, 2 * memory.growth), scales, reducible)
        held_back = (quality > 0.9) & (foretold < reducible**2 / 8) & (damping < memory.damping)
        hopeful = jnp.where(
            taken, held_back | (reducible < 0.9 * memory.left), foretold > objective.noise(start)
        )
        stuck = ~(damping < epsilon**-2)
        return Move(select(taken, end, start), kept, stuck, 2, 0, hopeful, solved)


@dataclasses.dataclass(frozen=True)
class MatrixFree(TrustRegion):
    """Takes products with the Jacobian and its transpose, within a trust region."""

    def _model(self, objective: Residuals, start: Point) -> tuple[Any, Any]:  # type: ignore[override]
        space, x = objective.space, start.x
        residuals, change = objective.linearized(x)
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
            safe_reciprocal(jnp.maximum(norm / size.astype(norm.dtype), _KAPPA / jnp.maximum(r, 1)))
            for norm, r in zip(norms, _reach(space, x), strict=True)
        ]
        inverse = safe_reciprocal(size) * (2 * PROBES) ** 0.5
        return gauss_newton, lambda u: times(units, scale(inverse, times(units, scale(inverse, u))))


def _reach(space: Space, x: Arrays) -> Arrays:
    """For each entry, the length of a step that changes all its digits."""
    return [
        jnp.ones_like(part.real) if curved_name(leaf.manifold) else jnp.abs(part)
        for leaf, part in zip(space.leaves.values(), x, strict=True)
    ]


def _with_equations(factor: Array, target: Array, more: Array) -> Array:
    """The `triangle` of a problem that also asks for the product with `more` to be 0."""
    return triangle(jnp.block([[factor, more], [target[None], jnp.zeros_like(target)[None]]]))

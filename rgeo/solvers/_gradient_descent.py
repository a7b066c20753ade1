"""Steepest descent, plain and accelerated."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, add, scale, select
from rgeo._numerics.loops import when
from rgeo.solvers._line_search import search, take
from rgeo.solvers._method import Descent, Method, Move
from rgeo.solvers._objective import Objective, Point


@dataclasses.dataclass(frozen=True)
class GradientDescent(Descent):
    """Steps against the gradient. The line search first tries Barzilai and Borwein's length.

    Examples:
        >>> method, start = rgeo.solvers.GradientDescent(), jnp.array([1.0, 0.0])
        >>> fit = rgeo.minimize(lambda x: x[1], start, rgeo.Sphere(), method, gtol=1e-4)
        >>> round(float(fit.value), 4)
        -1.0

    References:
        Iannazzo and Porcelli, "The Riemannian Barzilai-Borwein Method with Nonmonotone Line Search
        and the Matrix Geometric Mean Computation" (2018).
    """

    def _direction(self, objective: Objective, start: Point, past: None) -> Arrays:
        return scale(-1, objective.precondition(start.x, start.grad))


class _Momentum(NamedTuple):
    k: Array
    last_move: Arrays
    rate: Array


@dataclasses.dataclass(frozen=True)
class Nesterov(Method):
    """Coasts for (k - 1) / (k + 2) of the last move, and takes a gradient step from there.

    Args:
        restart: Whether k goes back to 1 when the gradient opposes the last move.

    Raises:
        ValueError: When solving, if there is a preconditioner.

    Examples:
        >>> method, start = rgeo.solvers.Nesterov(), jnp.array([1.0, 0.0])
        >>> fit = rgeo.minimize(lambda x: x[1], start, rgeo.Sphere(), method, gtol=1e-4)
        >>> round(float(fit.value), 4)
        -1.0

    References:
        O'Donoghue and Candès, "Adaptive Restart for Accelerated Gradient Schemes" (2015).
    """

    restart: bool = True

    def _init(self, space: Space, step_size: ArrayLike | None) -> _Momentum:
        return _Momentum(jnp.ones((), jnp.int32), scale(0, space.start), jnp.zeros((), space.dtype))

    def _move(
        self, objective: Objective, start: Point, memory: _Momentum, step_size: ArrayLike | None
    ) -> Move:
        if objective.preconditioner(start.x):
            raise ValueError("'nesterov' takes no preconditioner. Use 'cg' or 'lbfgs'.")
        space, k = objective.space, memory.k
        coast = scale((k - 1).astype(space.dtype) / (k + 2).astype(space.dtype), memory.last_move)
        ahead = when(k > 1, lambda p: objective.evaluate(space.retract(p.x, coast)), start)
        coast = space.transport_along(start.x, coast, ahead.x, coast)
        # Coasting into a region without values is undone.
        ahead, coast = select(ahead.finite, (ahead, coast), (start, scale(0, coast)))

        unit, fall, evals = ahead.downhill, ahead.grad_norm, jnp.ones((), jnp.int32)
        if step_size is None:
            # Acceleration needs half the promised gain, and a rate that changes slowly.
            guess = jnp.where(memory.rate > 0, 1.1 * memory.rate * fall, 1)
            flatness = jnp.where(k > 1, jnp.inf, 0.9)
            step, evals = search(
                objective, ahead, unit, fall, guess, decrease=0.5, flatness=flatness
            )
        else:
            step = take(objective, ahead, unit, fall, (step_size * fall).astype(space.dtype))

        move = add(coast, step.length, unit)
        if lost := space.held_back(ahead.x, scale(step.length, unit), step.end.x):
            move = add(move, -1, lost)
        failed = (step.length == 0) & (step_size is None)
        opposed = self.restart & (space.inner(ahead.x, unit, move) < 0)
        kept = _Momentum(
            jnp.where(failed | opposed, 1, k + 1),
            space.transport_along(ahead.x, scale(step.length, unit), step.end.x, move),
            jnp.where(fall > 0, step.length / fall, 0),
        )
        return Move(step.end, kept, failed & (k == 1), evals + (k > 1).astype(jnp.int32))

"""The loop that all methods share: counting, stopping and keeping the best point."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, add, flat_inner, select
from rgeo._numerics.arguments import require_count, require_non_negative, require_positive
from rgeo._numerics.loops import report, when, while_loop
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._result import History, Result, Status

# After this many steps without a visible gain, the point is examined.
_QUIET_STEPS = 3
# An examination may go on to so many steps that sharpen the point without a visible gain.
_POLISHING_STEPS = 3


class SolverState(NamedTuple):
    """Where a `Solver` is. Read it with `running` and `Solver.result`.

    A solver with constraints has a state of another class, with `running`, `steps` and `status`.

    Attributes:
        point: The current point, with its value and gradient.
        best: Likewise, the lowest finite point so far.
        memory: What the method keeps of earlier steps.
        tolerance: The gradient norm that counts as converged: `gtol`, or else 0.
        quiet_steps: The count of steps without a visible gain, which decides when the point is
            tested for a minimum.
        first_value: The value at the start.
        steps: How many steps were made, rejected ones included.
        evals: How many times the function and its gradient were evaluated.
        hessian_evals: How many Hessian-vector products were taken.
        status: A `Status`, as an integer array.
        history: A `History` if one was asked for, else `None`.

    Examples:
        >>> solver = rgeo.solvers.Solver(lambda x: (x - 3) ** 2, 0.0, {}, "gd", gtol=1e-4)
        >>> int(solver.init().steps)
        0
    """

    point: Point
    best: Point
    memory: Any
    tolerance: Array
    quiet_steps: Array
    first_value: Array
    steps: Array
    evals: Array
    hessian_evals: Array
    status: Array
    history: History | None

    @property
    def running(self) -> Array:
        """Whether there are steps left to take.

        Returns:
            A boolean array of shape `()`.

        Examples:
            >>> solver = rgeo.solvers.Solver(lambda x: (x - 3) ** 2, 0.0, {}, "gd", gtol=1e-4)
            >>> bool(solver.init().running)
            True
        """
        return self.status == int(Status.RUNNING)


@dataclasses.dataclass(frozen=True)
class Loop:
    """A method at work on an objective. The other fields are `rgeo.minimize`'s arguments."""

    objective: Objective
    method: Method
    max_steps: int
    gtol: ArrayLike | None = None
    step_size: ArrayLike | None = None
    history: bool = False
    progress: int = 0

    def __post_init__(self) -> None:
        require_count(0, max_steps=self.max_steps, progress=int(self.progress))
        require_non_negative(gtol=0 if self.gtol is None else self.gtol)
        require_positive(step_size=1 if self.step_size is None else self.step_size)

    @property
    def without_derivative(self) -> str | None:
        """What keeps the solution from having a derivative, if anything does."""
        return None if self.method._smooth else f"method={type(self.method).__name__}"

    def init(self, x: Arrays, is_member: ArrayLike = True) -> SolverState:
        space, count = self.objective.space, jnp.zeros((), jnp.int32)
        point = self.objective.evaluate(x)
        blank = jnp.full(self.max_steps + 1, jnp.nan, space.dtype) if self.history else None
        state = SolverState(
            point,
            point,
            self.method._init(space, self.step_size),
            jnp.asarray(0 if self.gtol is None else self.gtol, space.dtype),
            jnp.where(self.max_steps == 0, _QUIET_STEPS, count),
            point.value,
            count,
            count + 1,
            count,
            count,
            None if blank is None else History(blank, blank),
        )
        state = self._judge(state, jnp.array(False), jnp.array(False))
        off = point.finite & ~jnp.asarray(is_member)
        state = state._replace(status=jnp.where(off, int(Status.OFF_MANIFOLD), state.status))
        return self._record(state, jnp.array(True))

    def restart(self, state: SolverState, x: Arrays, share: Array) -> SolverState:
        """Takes over from a loop on another objective, and counts that as a step.

        This one ends early, as converged, once the gradient has fallen to `share` of what it is.
        """
        point, no = self.objective.evaluate(x), jnp.array(False)
        state = state._replace(
            point=point,
            best=point,
            tolerance=jnp.maximum(share * point.grad_norm, 0 if self.gtol is None else self.gtol),
            quiet_steps=jnp.zeros_like(state.quiet_steps),
            first_value=point.value,
            steps=state.steps + 1,
            evals=state.evals + 1,
        )
        return self._record(self._judge(state, no, no), ~no)

    def step(self, state: SolverState) -> SolverState:
        return self._conclude(when(self._may_advance(state), self._advance, state))

    def finish(self, state: SolverState) -> SolverState:
        # Under `vmap`, the members wait for each other, and are examined together.
        def stretch(state: SolverState) -> SolverState:
            return self._conclude(while_loop(self._may_advance, self._advance, state))

        if self.gtol is not None:
            return stretch(state)
        return while_loop(lambda state: state.running, stretch, state)

    def end(self, state: SolverState) -> Point:
        """The current point; after a failure, the best one."""
        current = state.running | (state.status == int(Status.CONVERGED))
        return select(current, state.point, state.best)

    def result(self, state: SolverState) -> Result:
        """With `x` as arrays."""
        end = self.end(state)
        value, aux = self.objective.shown(end)
        counts = state.steps, state.evals, state.hessian_evals
        return Result(end.x, value, end.grad_norm, aux, *counts, state.status, state.history)

    def _is_due(self, state: SolverState) -> Array:
        return (state.quiet_steps >= _QUIET_STEPS) & (self.gtol is None)

    def _may_advance(self, state: SolverState) -> Array:
        return state.running & ~self._is_due(state)

    def _advance(self, state: SolverState) -> SolverState:
        move = self.method._move(self.objective, state.point, state.memory, self.step_size)
        state = state._replace(
            evals=state.evals + move.evals, hessian_evals=state.hessian_evals + move.hessian_evals
        )
        stuck, solved = jnp.asarray(move.stuck), jnp.asarray(move.solved)
        moved = self._moved(state, move.end)._replace(memory=move.memory)
        if self.gtol is not None:
            return self._record(self._judge(moved, stuck, solved), jnp.array(True))

        gained, quiet = self._outcome(state, move)
        count = jnp.where(gained, 0, state.quiet_steps + quiet.astype(jnp.int32))
        # A start that may be a minimum already is examined as it is.
        stays = (state.steps == 0) & (quiet | stuck | solved)
        state = select(stays, state, moved._replace(quiet_steps=count))
        return self._record(self._judge(state, stuck | stays | move.due, solved), ~stays)

    def _outcome(self, state: SolverState, move: Move) -> tuple[Array, Array]:
        """Whether a move gained visibly, and whether it was too slight to."""
        start, end, epsilon = state.point, move.end, self.objective.space.epsilon
        unseen = self.objective.noise(start) + 64 * epsilon**2 * (state.first_value - start.value)
        gained = state.best.value - end.value > unseen
        change = add(end.x, -1, start.x)
        short = flat_inner(change, change) <= 16 * epsilon * flat_inner(start.x, start.x)
        slight = (jnp.abs(end.value - start.value) <= unseen) | short
        return gained, ~gained & slight & end.finite & ~jnp.asarray(move.hopeful)

    def _moved(self, state: SolverState, end: Point) -> SolverState:
        best = select(end.finite & (end.value <= state.best.value), end, state.best)
        return state._replace(point=end, best=best, steps=state.steps + 1)

    def _judge(self, state: SolverState, stuck: Array, solved: Array) -> SolverState:
        """Sets the status after a move, or leaves that to an examination."""
        point = state.point
        if self.gtol is None:
            due = stuck | (point.grad_norm == 0)
            state = state._replace(quiet_steps=jnp.where(due, _QUIET_STEPS, state.quiet_steps))
            stuck, solved = jnp.array(False), solved | (point.grad_norm < state.tolerance)
        else:
            solved = point.grad_norm <= state.tolerance
        status = jnp.asarray(int(Status.RUNNING), jnp.int32)
        for reason, holds in [
            (Status.STEP_LIMIT, (state.steps >= self.max_steps) & ~self._is_due(state)),
            (Status.LINE_SEARCH_FAILED, stuck),
            (Status.CONVERGED, solved),
            (Status.NOT_FINITE, ~point.finite),
        ]:
            status = jnp.where(holds, int(reason), status)
        return state._replace(status=status)

    def _conclude(self, state: SolverState) -> SolverState:
        """Examines the point if that is due, and names a failure that ran away."""
        if self.gtol is None:
            state = when(state.running & self._is_due(state), self._examine, state)
        failures = Status.STEP_LIMIT, Status.LINE_SEARCH_FAILED, Status.STALLED
        failed = functools.reduce(jnp.logical_or, (state.status == int(s) for s in failures))
        unbounded = failed & self.objective.has_run_away(state.best)
        return state._replace(status=jnp.where(unbounded, int(Status.UNBOUNDED), state.status))

    def _examine(self, state: SolverState) -> SolverState:
        room = state.steps < self.max_steps
        may_polish = room & (state.quiet_steps < _QUIET_STEPS + _POLISHING_STEPS)
        found = self.method._examine(self.objective, state.point, state.memory, may_polish)
        better = found.gained | found.polished
        goes_on = better | (found.status == int(Status.RUNNING))
        moves = room & goes_on
        resumed = self.method._resume(self.objective.space, state.memory, self.step_size)
        # After a gain, the method gets one step to show that it can go on.
        quiet = jnp.where(
            found.gained, _QUIET_STEPS - 1, jnp.where(better, state.quiet_steps + 1, 0)
        )
        moved = self._moved(state, found.end)
        moved = moved._replace(memory=select(better, resumed, state.memory), quiet_steps=quiet)
        state = select(moves, moved, state)
        spent = goes_on & ~found.polished & (state.steps >= self.max_steps)
        status = jnp.where(moves, int(Status.RUNNING), found.status)
        state = state._replace(
            evals=state.evals + found.evals,
            hessian_evals=state.hessian_evals + found.hessian_evals,
            status=jnp.where(spent, int(Status.STEP_LIMIT), status),
        )
        return self._record(state, moves)

    def _record(self, state: SolverState, is_new: Array) -> SolverState:
        point = state.point._replace(value=self.objective.shown(state.point)[0])
        if state.history is not None:
            entries = zip(state.history, (point.value, point.grad_norm), strict=True)
            history = History(*(past.at[state.steps].set(now) for past, now in entries))
            state = state._replace(history=history)
        if self.progress:
            line = "step {steps}: value {value:.9g}, gradient norm {grad_norm:.3g}"
            regular = state.steps % (10 if self.progress is True else self.progress) == 0
            due = jnp.where(regular, is_new, ~state.running)
            report(due, line, steps=state.steps, value=point.value, grad_norm=point.grad_norm)
        return state

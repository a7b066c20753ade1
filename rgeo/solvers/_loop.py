"""The loop that all methods share: counting, stopping and keeping the best point."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.membership import check, is_member
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._leaves.space import Space, add, scale, select
from rgeo._numerics.arguments import require_count, require_non_negative, require_positive
from rgeo._numerics.loops import report, when, while_loop
from rgeo.solvers._conjugate_gradient import ConjugateGradient
from rgeo.solvers._gradient_descent import GradientDescent, Nesterov
from rgeo.solvers._lbfgs import LBFGS
from rgeo.solvers._method import Method
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._result import History, Result, Status
from rgeo.solvers._trust_region import TrustRegion

_METHODS = {
    "gd": GradientDescent(),
    "nesterov": Nesterov(),
    "cg": ConjugateGradient(),
    "lbfgs": LBFGS(),
    "trust_region": TrustRegion(),
}
# The default tolerance is measured again this often, in case it has grown.
_STEPS_BETWEEN_PROBES = 16
# A steep direction sets that tolerance, and may hide the slope along a valley. So the value must
# have stopped falling too, for this many steps.
_QUIET_STEPS = 3


class SolverState(NamedTuple):
    """Where a `Solver` is. Read it with `running` and `Solver.result`."""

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
        """Whether there are steps left to take."""
        return self.status == int(Status.RUNNING)


class Solver:
    """`rgeo.minimize`, one step at a time. It takes the same arguments.

    Examples:
        >>> solver = rgeo.solvers.Solver(lambda x: x[1], jnp.array([1.0, 0.0]), rgeo.Sphere())
        >>> state, step = solver.init(), jax.jit(solver.step)
        >>> while state.running:
        ...     state = step(state)
        >>> round(float(solver.result(state).value), 6)
        -1.0
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        x0: PyTree,
        manifolds: Manifolds,
        method: str | Method = "lbfgs",
        max_steps: int = 1000,
        gtol: ArrayLike | None = None,
        step_size: ArrayLike | None = None,
        *,
        args: tuple[Any, ...] = (),
        grad: Callable[..., PyTree] | None = None,
        has_aux: bool = False,
        history: bool = False,
        progress: int = 0,
    ) -> None:
        if not isinstance(method, Method) and method not in list(_METHODS):
            raise ValueError(
                f"method must be one of {', '.join(map(repr, _METHODS))}, or an object such as "
                f"rgeo.solvers.LBFGS(memory_size=20), but it is {method!r}."
            )
        if not isinstance(args, tuple):
            raise ValueError(
                f"args must be a tuple, but it is {type(args).__name__}. Write (arg,)."
            )
        require_count(0, max_steps=max_steps, progress=int(progress))
        require_non_negative(gtol=0 if gtol is None else gtol)
        require_positive(step_size=1 if step_size is None else step_size)
        check(x0, manifolds)

        self._space, self._is_member = Space(x0, manifolds), lambda: is_member(x0, manifolds)
        given = None if grad is None else lambda x: grad(x, *args)
        self._objective = Objective(self._space, lambda x: fun(x, *args), given, has_aux)
        self._method = method if isinstance(method, Method) else _METHODS[method]
        self._max_steps, self._gtol, self._step_size = max_steps, gtol, step_size
        self._finest = max(8 * self._space.epsilon, 1e-11)
        self._start = jax.jit(self._init)
        self._step = jax.jit(lambda state: when(state.running, self._advance, state))
        self._history, self._progress = history, 10 if progress is True else progress

    def init(self) -> SolverState:
        """The state at `x0`."""
        return self._start()

    def _init(self) -> SolverState:
        space, count = self._space, jnp.zeros((), jnp.int32)
        point = self._objective.evaluate(space.start)
        blank = jnp.full(self._max_steps + 1, jnp.nan, space.dtype) if self._history else None
        state = SolverState(
            point,
            point,
            self._method._init(space, self._step_size),
            jnp.asarray(0 if self._gtol is None else self._gtol, space.dtype),
            count + _QUIET_STEPS,
            point.value,
            count,
            count + 1,
            count,
            count,
            None if blank is None else History(blank, blank),
        )
        state = self._judge(state, jnp.array(False))
        off = point.finite & ~self._is_member()
        return state._replace(status=jnp.where(off, int(Status.OFF_MANIFOLD), state.status))

    def step(self, state: SolverState) -> SolverState:
        """The state after one more step. A state that has stopped stays as it is."""
        return self._step(state)

    def result(self, state: SolverState) -> Result:
        """The current point; after a failure, the best one."""
        current = state.running | (state.status == int(Status.CONVERGED))
        x, value, _, _, grad_norm, aux = select(
            current, _summary(state.point), _summary(state.best)
        )
        counts = state.steps, state.evals, state.hessian_evals
        return Result(
            self._space.stored(x), value, grad_norm, aux, *counts, state.status, state.history
        )

    def _advance(self, state: SolverState) -> SolverState:
        move = self._method._move(self._objective, state.point, state.memory, self._step_size)
        unseen = self._objective.noise(state.point)
        unseen += self._finest**2 * (state.first_value - state.point.value)
        gained = state.best.value - move.end.value > unseen
        state = state._replace(
            quiet_steps=jnp.where(gained, 0, jnp.where(state.steps > 0, state.quiet_steps, 0) + 1),
            point=move.end,
            best=select(
                move.end.finite & (move.end.value <= state.best.value), move.end, state.best
            ),
            memory=move.memory,
            steps=state.steps + 1,
            evals=state.evals + move.evals,
            hessian_evals=state.hessian_evals + move.hessian_evals,
        )
        return self._judge(state, move.stuck)

    def _judge(self, state: SolverState, stuck: Array) -> SolverState:
        """Records the state's point, and sets its status."""
        point, settled = state.point, jnp.array(True)
        if self._gtol is None:
            settled = (state.quiet_steps >= _QUIET_STEPS) | stuck | (point.grad_norm == 0)
            # The last tolerance only says when to measure again. It may be from far away.
            due = settled & (point.grad_norm <= state.tolerance)
            due |= state.steps % _STEPS_BETWEEN_PROBES == 0
            due = (
                (due | stuck | (state.steps == self._max_steps))
                & point.finite
                & (point.grad_norm > 0)
            )
            tolerance = when(due, lambda _: self._resolution(point, stuck), state.tolerance)
            state = state._replace(tolerance=tolerance, evals=state.evals + due.astype(jnp.int32))

        status = jnp.asarray(int(Status.RUNNING), jnp.int32)
        for reason, holds in [
            (Status.STEP_LIMIT, state.steps >= self._max_steps),
            (Status.LINE_SEARCH_FAILED, stuck),
            (Status.CONVERGED, settled & (point.grad_norm <= state.tolerance)),
            (Status.NOT_FINITE, ~point.finite),
        ]:
            status = jnp.where(holds, int(reason), status)
        state = state._replace(status=status)

        if state.history is not None:
            entries = zip(state.history, (point.value, point.grad_norm), strict=True)
            history = History(*(past.at[state.steps].set(now) for past, now in entries))
            state = state._replace(history=history)
        if self._progress:
            line = "step {steps}: value {value:.9g}, gradient norm {grad_norm:.3g}"
            due = (state.steps % self._progress == 0) | ~state.running
            report(due, line, steps=state.steps, value=point.value, grad_norm=point.grad_norm)
        return state

    def _resolution(self, point: Point, stuck: Array) -> Array:
        """How much the gradient changes over a step that is too short to matter.

        That measures both the curvature and the gradient's own rounding, at the objective's
        scale. A gradient no larger is as good as zero. A method that can go no further is held
        to a little less.
        """
        space, unit = self._space, point.downhill
        share = jnp.where(stuck, max(32 * space.epsilon, 1e-8), self._finest)
        # Coordinates that tend to 0 go by the parameters' size, here or at the start.
        size = jnp.stack(
            [jnp.max(jnp.abs(x), initial=0).astype(space.dtype) for x in (*space.start, *point.x)]
        ).max()
        least = jnp.where(size > 0, jnp.minimum(1, size), 1)
        step = scale(share * self._objective.extent(point.x, unit, least), unit)
        near = self._objective.evaluate(space.retract(point.x, step))
        change = add(space.transport(near.x, point.x, near.grad), -1, point.grad)
        # A slope that steepens is no sign of a minimum, however fast it changes.
        levels_off = near.finite & (space.inner(point.x, unit, change) > 0)
        return jnp.where(levels_off, space.norm(point.x, change), 0)


def _summary(point: Point) -> Point:
    return point._replace(egrad=[], grad=[])


def minimize(
    fun: Callable[..., Any],
    x0: PyTree,
    manifolds: Manifolds,
    method: str | Method = "lbfgs",
    max_steps: int = 1000,
    gtol: ArrayLike | None = None,
    step_size: ArrayLike | None = None,
    *,
    args: tuple[Any, ...] = (),
    grad: Callable[..., PyTree] | None = None,
    has_aux: bool = False,
    history: bool = False,
    progress: int = 0,
) -> Result:
    """Minimises a smooth function of a pytree over its manifolds.

    Each call compiles. For many solves, call it inside `jax.jit` or `jax.vmap`.

    Args:
        fun: Gives one real number from `(x, *args)`.
        x0: The start: any pytree, on its manifolds.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        method: "gd", "nesterov", "cg", "lbfgs", "trust_region", or one of `rgeo.solvers`' methods.
        max_steps: The step limit.
        gtol: The Riemannian gradient norm that counts as converged. By default it is what a
            relative change in `x` of 1e-6 (float32) or 1e-11 (float64) makes of the gradient,
            once the value has stopped falling too.
        step_size: A fixed multiple of each direction to step by. `None` means a line search.
        args: Further arguments for `fun` and `grad`.
        grad: Gives the Euclidean gradient from `(x, *args)`, as `jax.grad(fun)` would.
        has_aux: Whether `fun` returns a pair of its value and anything else.
        history: Whether to record the value and the gradient norm after every step.
        progress: Prints a line to stderr every so many steps; `True` means 10.

    Returns:
        A `rgeo.solvers.Result`. Failure is its `status`, not an exception.

    Examples:
        >>> a = jnp.diag(jnp.array([1.0, 2.0, 5.0]))
        >>> result = rgeo.minimize(lambda x: -x @ a @ x, jnp.ones(3) / 3**0.5, rgeo.Sphere())
        >>> bool(result.success), round(float(result.value), 4)
        (True, -5.0)
    """
    options = {"grad": grad, "has_aux": has_aux, "history": history, "progress": progress}
    solver = Solver(fun, x0, manifolds, method, max_steps, gtol, step_size, args=args, **options)  # type: ignore[arg-type]

    def solve() -> SolverState:
        return while_loop(lambda state: state.running, solver._advance, solver._init())

    return solver.result(jax.jit(solve)())

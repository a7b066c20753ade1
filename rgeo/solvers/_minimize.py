"""Minimising a function: at once, or one step at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike

from rgeo._backend.compiling import Traced
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo.solvers import _driver, _functions
from rgeo.solvers._constraints.bounds import from_pairs
from rgeo.solvers._functions import Preconditioner
from rgeo.solvers._loop import SolverState
from rgeo.solvers._methods.cma_es import CMAES
from rgeo.solvers._methods.conjugate_gradient import ConjugateGradient
from rgeo.solvers._methods.gradient_descent import GradientDescent, Nesterov
from rgeo.solvers._methods.lbfgs import LBFGS, suited_to
from rgeo.solvers._methods.method import Method
from rgeo.solvers._methods.trust_region import TrustRegion
from rgeo.solvers._problem import Functions, checked_space, pose
from rgeo.solvers._result import Result

_METHODS = {
    "gd": GradientDescent(),
    "nesterov": Nesterov(),
    "cg": ConjugateGradient(),
    "lbfgs": LBFGS(),
    "trust_region": TrustRegion(),
    "cma_es": CMAES(),
}


class Solver:
    """`rgeo.minimize`, one step at a time.

    The arguments and errors are those of [`minimize`][rgeo.minimize].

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
        manifolds: Manifolds | None = None,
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
        preconditioner: Preconditioner | None = None,
        equality: Callable[..., PyTree] | None = None,
        inequality: Callable[..., PyTree] | None = None,
        bounds: Any = None,
    ) -> None:
        self._space = space = checked_space(x0, manifolds)
        chosen = _named(method)
        _functions.require_tuple(args)
        functions = Functions(
            _functions.cost(space, fun, args, has_aux),
            _functions.gradient(space, grad, args),
            _functions.on_leaves(space, preconditioner),
            _functions.constraints(space, equality, inequality, args),
        )
        if functions.constraints and not chosen._smooth:
            raise ValueError(
                "equality= and inequality= need a method for smooth functions, such as 'lbfgs', "
                f"but the method is {type(chosen).__name__}."
            )
        settings = from_pairs(space, bounds), max_steps, gtol, step_size, history, progress
        problem = pose(space, functions, chosen, *settings)
        if method == "lbfgs":
            problem = dataclasses.replace(problem, method=suited_to(space, problem.work))
        self._problem = problem

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        """Runs a stage. A function that later solves cannot share is compiled for this one."""

        def run(stage: Callable[..., Any], *state: SolverState) -> Any:
            return _driver.run_optimised(stage, self._problem, *state)

        if all(f.is_reusable for f in self._problem.functions if isinstance(f, Traced)):
            return run
        return jax.jit(run, static_argnums=0)

    def init(self) -> SolverState:
        """The state at `x0`.

        Returns:
            A state for `step` and `result`, with the function and its gradient evaluated once.

        Examples:
            >>> solver = rgeo.solvers.Solver(lambda x: (x - 3) ** 2, 0.0, method="gd", gtol=1e-4)
            >>> float(solver.result(solver.init()).value)
            9.0
        """
        return self._run(_driver.first_state)

    def step(self, state: SolverState) -> SolverState:
        """The state after one more step. A state that has stopped stays as it is.

        Args:
            state: What `init` or `step` gave.

        Returns:
            A state with the same structure, shapes and dtypes, so a compiled loop can carry it.

        Examples:
            >>> solver = rgeo.solvers.Solver(lambda x: (x - 3) ** 2, 0.0, method="gd", gtol=1e-4)
            >>> int(solver.result(solver.step(solver.init())).steps)
            1
        """
        return self._run(_driver.next_state, state)

    def result(self, state: SolverState) -> Result:
        """The current point; after a failure, the best one.

        Args:
            state: What `init` or `step` gave.

        Returns:
            A `Result`, whose `x` is a tree like `x0`. Its status is `RUNNING` until the solve
            stops.

        Examples:
            >>> solver = rgeo.solvers.Solver(lambda x: (x - 3) ** 2, 0.0, method="gd", gtol=1e-4)
            >>> solver.result(solver.init()).message
            'still running'
        """
        return _driver.finished(self._space, self._problem, self._run(_driver.result_of, state))


def minimize(
    fun: Callable[..., Any],
    x0: PyTree,
    manifolds: Manifolds | None = None,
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
    preconditioner: Preconditioner | None = None,
    equality: Callable[..., PyTree] | None = None,
    inequality: Callable[..., PyTree] | None = None,
    bounds: Any = None,
) -> Result:
    """Finds a local minimum of a function of a pytree over its manifolds.

    The first call compiles. Later ones with the same function do not, even on other data. It runs
    under `jax.jit` and `jax.vmap`. The function's matrix products are at full precision unless it
    says otherwise.

    The result's `x`, `value` and `aux` have derivatives in `args` and in closed-over values, by the
    implicit function theorem. They are NaN unless the solve succeeded.

    Args:
        fun: Gives one real number from `(x, *args)`.
        x0: The start: any pytree, on its manifolds. It need not meet further constraints, and is
            moved into its bounds.
        manifolds: One manifold, or a dict from path patterns to manifolds. By default all
            leaves are flat.
        method: "gd", "nesterov", "cg", "lbfgs" or "trust_region" for a smooth function, "cma_es"
            for one without derivatives, or one of the methods in `rgeo.solvers`.
        max_steps: The step limit.
        gtol: The Riemannian gradient norm that counts as converged. `None` asks for a minimum to
            the precision of the dtype, whatever the scales of the function and of its parameters.
            A costly function gets that precision in its value, and about half in its parameters.
        step_size: A fixed multiple of each direction to step by. `None` means a line search. For
            the trust region it is the first radius, and for "cma_es" the first spread.
        args: Further arguments for `fun`, `grad`, `equality` and `inequality`.
        grad: Gives the Euclidean gradient from `(x, *args)`, as `jax.grad(fun)` would.
        has_aux: Whether `fun` returns a pair of its value and anything else.
        history: Whether to record the value and the gradient norm after every step.
        progress: Prints a line to stderr every so many steps; `True` means 10.
        preconditioner: `f(x, u)` gives a tree like the tangent vector `u`: about the inverse of the
            Hessian on it. It must be linear, symmetric and positive in `u`.
        equality: Gives, from `(x, *args)`, real arrays whose every entry must be 0.
        inequality: Likewise, arrays whose every entry must be 0 or less.
        bounds: `(low, high)` for the flat leaves. Each is a number or a tree like `x0`, with
            infinity where there is no bound. SciPy's `Bounds` and pairs (min, max) serve too. The
            function is never evaluated beyond them.

    Returns:
        A `rgeo.solvers.Result`. Failure is its `status`, not an exception.

    Raises:
        ValueError: If `x0` is off its manifolds, or a setting or a function's result is of the
            wrong kind.

    Examples:
        >>> a = jnp.diag(jnp.array([1.0, 2.0, 5.0]))
        >>> result = rgeo.minimize(lambda x: -x @ a @ x, jnp.ones(3) / 3**0.5, rgeo.Sphere())
        >>> bool(result.success), round(float(result.value), 4)
        (True, -5.0)

    References:
        Boumal, "An Introduction to Optimization on Smooth Manifolds" (2023). For constraints, Liu
        and Boumal, "Simple Algorithms for Optimization on Riemannian Manifolds with Constraints"
        (2019).
    """
    solver = Solver(**locals())  # It takes the same arguments.
    return _driver.solve(solver._space, solver._problem)


def _named(method: str | Method) -> Method:
    if not isinstance(method, Method) and method not in list(_METHODS):
        raise ValueError(
            f"method must be one of {', '.join(map(repr, _METHODS))}, or an object such as "
            f"rgeo.solvers.LBFGS(memory_size=20), but it is {method!r}."
        )
    return method if isinstance(method, Method) else _METHODS[method]

"""Runs a problem to its end: as one compiled program or, for a sparse fit, step by step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from rgeo._backend import compiling
from rgeo._backend.precision import full_precision
from rgeo._backend.tracers import is_traced
from rgeo._leaves.space import Space
from rgeo.solvers._implicit import with_derivatives
from rgeo.solvers._least_squares.jacobians import Dense
from rgeo.solvers._least_squares.levenberg_marquardt import LevenbergMarquardt
from rgeo.solvers._least_squares.normal_equations import Workspace, workspace
from rgeo.solvers._least_squares.sparse import Sparse
from rgeo.solvers._least_squares.terms import Graph
from rgeo.solvers._loop import SolverState, TestedLoop
from rgeo.solvers._methods.cma_es import CMAES
from rgeo.solvers._problem import Problem
from rgeo.solvers._result import Result, Status

# A small problem takes a thousand times longer to compile than to solve, and a sparse one spends
# its time in the factorisation. So on a CPU, XLA is asked to optimise their programs less.
# A problem is small if it holds few numbers, and one call of its functions computes few.
_FEW_NUMBERS, _LITTLE_WORK = 4096, 2**17
_DENSE, _SPARSE = LevenbergMarquardt(Dense), LevenbergMarquardt(Sparse)


def solve(space: Space, problem: Problem) -> Result:
    count = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(problem))
    work = sum(f.work for f in problem.functions if isinstance(f, compiling.Traced))
    is_small = count <= _FEW_NUMBERS and work <= _LITTLE_WORK
    run = _run_small if is_small else _run_sparse if problem.method == _SPARSE else run_optimised
    is_large_graph = isinstance(problem.functions.fun, Graph) and problem.method != _DENSE
    if is_large_graph and not is_traced(problem) and compiling.is_outside_transformations():
        return finished(space, problem, _step_by_step(run, problem))
    result = run(_differentiable_solve if is_traced(problem) else _solve, problem)
    return finished(space, problem, result)


def finished(space: Space, problem: Problem, result: Result) -> Result:
    """With `x` as the user's tree."""
    if isinstance(problem.method, CMAES) and not jax.debug_nans.value:
        result = dataclasses.replace(
            result, grad_norm=jax.device_put(np.array(np.nan, space.dtype))
        )
    return dataclasses.replace(result, x=space.tree(result.x))


def with_workspace(problem: Problem, host: Workspace) -> Problem:
    """For a problem of `Terms`."""
    graph = dataclasses.replace(problem.functions.fun, workspace=host.key)  # type: ignore[type-var]
    return dataclasses.replace(problem, functions=problem.functions._replace(fun=graph))


@full_precision
def _run(f: Callable[..., Any], *args: Any) -> Any:
    return f(*args)


run_optimised = compiling.compiled(_run, (0,))
_run_sparse = compiling.compiled(_run, (0,), compiling.LIGHTLY_OPTIMISED)
_run_small = compiling.compiled(_run, (0,), compiling.UNOPTIMISED)


def _solve(problem: Problem, may_be_differentiated: bool = False) -> Result:
    constant = lax.stop_gradient(problem) if may_be_differentiated else problem
    loop = constant.loop()
    result = loop.result(loop.finish(loop.init(constant.is_member())))
    return problem.unpacked(with_derivatives(problem, result) if may_be_differentiated else result)


_differentiable_solve = functools.partial(_solve, may_be_differentiated=True)


def _step_by_step(run: Callable[..., Any], problem: Problem) -> Result:
    """Loops in Python, where Ctrl-C is heard after each step.

    The stopping test is compiled only once it is due, and a fit with noise ends before that.
    The programs that run only once are not optimised.
    """
    with workspace() as host:
        problem = jax.device_put(with_workspace(problem, host))
        state, is_due = _run_small(_begin, problem, True)  # The start has been checked.
        while int(state.status) == Status.RUNNING and not host.error:
            state, is_due = run(_test if is_due else _advance, problem, state)
    return _run_small(result_of, problem, state)


def _stage(name: str, problem: Problem, argument: Any) -> tuple[SolverState, Array | bool]:
    """Calls a method of the problem's loop, and tells whether the stopping test is then due."""
    loop = problem.loop()
    state = getattr(loop, name)(argument)
    return state, isinstance(loop, TestedLoop) and loop._is_due(state)


_begin, _advance, _test = (
    functools.partial(_stage, name) for name in ("init", "_advance", "_test")
)


def first_state(problem: Problem) -> SolverState:
    return problem.loop().init(problem.is_member())


def next_state(problem: Problem, state: SolverState) -> SolverState:
    return problem.loop().step(state)


def result_of(problem: Problem, state: SolverState) -> Result:
    return problem.unpacked(problem.loop().result(state))

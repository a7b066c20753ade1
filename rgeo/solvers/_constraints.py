"""Equalities and inequalities, by rounds of an augmented Lagrangian.

Each round minimises the function plus a penalty on the constraints, and then moves the multipliers.
Liu and Boumal, "Simple Algorithms for Optimization on Riemannian Manifolds with Constraints"
(2019).
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import curved_name, describe
from rgeo._leaves.paths import PyTree
from rgeo._leaves.space import Arrays, Space, add, overlap, select
from rgeo._numerics.guards import length
from rgeo._numerics.loops import repeat, when, while_loop
from rgeo._numerics.precision import full_precision
from rgeo.solvers._coordinates import flatten, size_of, unflatten
from rgeo.solvers._loop import Loop, SolverState
from rgeo.solvers._objective import Altered, Objective, Point, traced_once
from rgeo.solvers._result import Multipliers, Result, Status
from rgeo.solvers._units import PROBES, scatter, times, usual_size

# The penalty's curvature, as a multiple of the function's. It grows in a round that fails to bring
# the constraints `_PROGRESS` times nearer.
_FIRST_STRENGTH, _GROWTH, _PROGRESS = 4, 5, 4
# Until the constraints are nearly met, a round ends when its gradient has fallen to this share.
_ROUGH = 0.02


class Constraints:
    """The user's constraints as one row of numbers, the equalities first."""

    def __init__(self, space: Space, equality: Any, inequality: Any, args: tuple[Any, ...]) -> None:
        def call(name: str, f: Callable[..., PyTree] | None, x: Arrays) -> PyTree:
            if not (f is None or callable(f)):
                raise ValueError(
                    f"{name} must be one function of (x, *args), but it is a {type(f).__name__}. "
                    "For several constraints, return a tuple of arrays from it."
                )
            found = f and jax.tree.map(jnp.asarray, f(space.tree(x), *args))
            parts = jax.tree.leaves(found)
            wrong = [describe(p) for p in parts if not jnp.issubdtype(p.dtype, jnp.floating)]
            if f and (wrong or not parts):
                raise ValueError(
                    f"{name} must return real floating-point arrays, but it returns "
                    f"{wrong[0] if wrong else found}. Return a - b for a = b or a ≤ b, and the "
                    "real and imaginary parts of a complex number apart."
                )
            return found

        def both(x: Arrays) -> Multipliers:
            return Multipliers(call("equality", equality, x), call("inequality", inequality, x))

        self._shapes = jax.eval_shape(both, space.start)
        counts = [sum(part.size for part in jax.tree.leaves(kind)) for kind in self._shapes]
        self.is_equality = np.repeat([True, False], counts)
        self.values = traced_once(
            full_precision(lambda x: flatten(jax.tree.leaves(both(x))).astype(space.dtype))
        )

    def violations(self, values: Array) -> Array:
        return jnp.where(self.is_equality, jnp.abs(values), jnp.maximum(values, 0))

    def shaped(self, row: Array) -> Multipliers:
        like, structure = jax.tree.flatten(self._shapes)
        parts = unflatten([jnp.zeros(s.shape, s.dtype) for s in like], row)
        return jax.tree.unflatten(structure, parts)


class _Terms(NamedTuple):
    """For each constraint: its multiplier, its penalty's weight, and how nearly it must hold."""

    multipliers: Array
    weights: Array
    tolerances: Array


class _Parts(NamedTuple):
    """`pull` is how far rounding the point moves the function and the penalty, which cancel."""

    value: Array
    aux: Any
    constraints: Array
    pull: Array


class _Augmented(Altered):
    def __init__(self, plain: Objective, constraints: Constraints, terms: _Terms) -> None:
        super().__init__(plain)
        self._constraints, self._terms = constraints, terms

    def shifted(self, values: Array) -> Array:
        """A slack inequality counts as if it were just slack enough to lose its multiplier."""
        least = -self._terms.multipliers / self._terms.weights
        return jnp.where(self._constraints.is_equality | ~(values <= least), values, least)

    def multipliers(self, values: Array) -> Array:
        moved = self._terms.multipliers + self._terms.weights * values
        return jnp.where(self._constraints.is_equality, moved, jnp.maximum(moved, 0))

    def shown(self, at: Point) -> tuple[Array, Any]:
        return at.aux.value, at.aux.aux

    def noise(self, at: Point) -> Array:
        return super().noise(at) + 4 * self.space.epsilon * at.aux.pull

    def _differentiate(self, x: Arrays) -> tuple[tuple[Array, Any], Arrays]:
        (value, aux), egrad = self.plain.differentiate(x)
        values, transposed = jax.vjp(self._constraints.values, x)
        shifted, (multipliers, weights, _) = self.shifted(values), self._terms
        penalty = jnp.sum(shifted * (multipliers + weights * shifted / 2))
        push = [jnp.conj(part) for part in transposed(self.multipliers(values))[0]]
        return (value + penalty, _Parts(value, aux, values, overlap(x, push))), add(egrad, 1, push)


class ConstrainedState(NamedTuple):
    """`inner` is the present round, which began at `start`. `breach` is that of the last one."""

    inner: SolverState
    terms: _Terms
    start: Arrays
    strength: Array
    breach: Array
    status: Array

    @property
    def running(self) -> Array:
        return self.status == int(Status.RUNNING)

    @property
    def steps(self) -> Array:
        return self.inner.steps


@dataclasses.dataclass(frozen=True)
class ConstrainedLoop:
    """Runs `loop` once in each round, and is used as it is."""

    loop: Loop
    constraints: Constraints
    without_derivative = "equality= or inequality="

    def __post_init__(self) -> None:
        if not self.loop.method._smooth:
            raise ValueError(
                "equality= and inequality= need a method for smooth functions, such as 'lbfgs', "
                f"but the method is {type(self.loop.method).__name__}."
            )

    @property
    def objective(self) -> Objective:
        return self.loop.objective

    def init(self, x: Arrays, is_member: ArrayLike = True) -> ConstrainedState:
        strength = jnp.asarray(_FIRST_STRENGTH, self.objective.space.dtype)
        terms = self._terms(
            x, jnp.zeros(len(self.constraints.is_equality), strength.dtype), strength
        )
        inner = self._round(terms).init(x, is_member)
        rough = jnp.maximum(inner.tolerance, _ROUGH * inner.point.grad_norm)
        inner = inner._replace(
            tolerance=rough, evals=inner.evals + 2, hessian_evals=inner.steps + PROBES
        )
        running = jnp.full_like(inner.status, int(Status.RUNNING))
        return ConstrainedState(inner, terms, x, strength, jnp.inf * strength, running)

    def step(self, state: ConstrainedState) -> ConstrainedState:
        state = state._replace(inner=self._round(state.terms).step(state.inner))
        return when(state.running & ~state.inner.running, self._end_round, state)

    def finish(self, state: ConstrainedState) -> ConstrainedState:
        def whole_round(state: ConstrainedState) -> ConstrainedState:
            return self._end_round(
                state._replace(inner=self._round(state.terms).finish(state.inner))
            )

        return while_loop(lambda state: state.running, whole_round, state)

    def result(self, state: ConstrainedState) -> Result:
        loop: Any = self._round(state.terms)
        values = loop.end(state.inner).aux.constraints
        return dataclasses.replace(
            loop.result(state.inner),
            status=state.status,
            violation=jnp.max(self.constraints.violations(values), initial=0),
            multipliers=self.constraints.shaped(loop.objective.multipliers(values)),
        )

    def _round(self, terms: _Terms) -> Loop:
        augmented = _Augmented(self.objective, self.constraints, terms)
        return dataclasses.replace(self.loop, objective=augmented)

    def _terms(self, x: Arrays, multipliers: Array, strength: Array) -> _Terms:
        """Measures the function and each constraint at `x`, so that no scale of theirs matters."""
        space, at = self.objective.space, self.objective.evaluate(x)
        curving = self.objective.gradient_change(at, surely=True)
        values, change = jax.linearize(self.constraints.values, x)
        usual = [
            jnp.full_like(size, jnp.max(abs(part), initial=0))
            if curved_name(leaf.manifold)
            else size
            for leaf, part, size in zip(space.leaves.values(), x, usual_size(space, x), strict=True)
        ]

        def norm(arrays: Arrays) -> Array:
            return length(flatten(arrays), (0,))[0].astype(space.dtype)

        def probe(i: Array, sizes: Arrays) -> Arrays:
            z = scatter(x, i)
            found = norm(curving(z)) / size_of(x) ** 0.5, change(z), change(times(usual, z))
            return [jnp.hypot(a, b / PROBES**0.5) for a, b in zip(sizes, found, strict=True)]

        blank = [jnp.zeros_like(a) for a in (at.value, values, values)]
        curvature, slopes, ranges = repeat(PROBES, probe, blank)
        far, pull = _or_one(norm(usual)), norm(at.egrad)
        curvature = _or_one(jnp.fmax(jnp.where(curvature < jnp.inf, curvature, 0), pull / far))
        slopes = _or_one(jnp.fmax(slopes, jnp.abs(values) / far))
        unresolved = space.epsilon * pull + (0 if self.loop.gtol is None else self.loop.gtol)
        tolerances = space.epsilon**0.8 * ranges + slopes * (unresolved / curvature)
        weights = strength * (jnp.sqrt(curvature) / slopes) ** 2
        return _Terms(multipliers, weights, tolerances.astype(space.dtype))

    def _end_round(self, state: ConstrainedState) -> ConstrainedState:
        loop: Any = self._round(state.terms)
        inner, epsilon, end = state.inner, self.objective.space.epsilon, loop.end(state.inner)
        values = end.aux.constraints

        def worst(sizes: Array) -> Array:
            ratios = jnp.where(sizes == 0, 0, sizes / state.terms.tolerances)
            return jnp.max(ratios, initial=0)

        def ended(*reasons: Status) -> Array:
            return jnp.isin(inner.status, np.array(reasons, np.int32))

        breach, strongest = worst(jnp.abs(loop.objective.shifted(values))), epsilon**-0.5
        exact = 0 if self.loop.gtol is None else self.loop.gtol
        rough = (
            ended(Status.CONVERGED) & (end.grad_norm <= inner.tolerance) & (end.grad_norm > exact)
        )
        # Too weak a penalty may not hold a function that falls without bound.
        escaped = ended(Status.UNBOUNDED) & (breach > 1) & (state.strength < strongest)
        given_up = ~rough & (state.strength >= strongest) & (breach > 0.9 * state.breach)
        far_off = worst(self.constraints.violations(values)) > epsilon**-0.3

        status = jnp.full_like(inner.status, int(Status.RUNNING))
        endings: list[tuple[Any, Array]] = [
            (int(Status.STEP_LIMIT), inner.steps >= self.loop.max_steps),
            (jnp.where(far_off, int(Status.INFEASIBLE), int(Status.STALLED)), given_up),
            (inner.status, ~rough & (breach <= 1)),
            (inner.status, ended(Status.UNBOUNDED) & ~escaped),
            (inner.status, ended(Status.STEP_LIMIT, Status.NOT_FINITE, Status.OFF_MANIFOLD)),
        ]
        for reason, holds in endings:
            status = jnp.where(holds, reason, status).astype(status.dtype)

        def next_round(state: ConstrainedState) -> ConstrainedState:
            slow = escaped | ((breach > 1) & (breach > state.breach / _PROGRESS))
            strength = state.strength * jnp.where(slow & (state.strength < strongest), _GROWTH, 1)
            x = select(escaped, state.start, end.x)
            moved = jnp.where(escaped, state.terms.multipliers, loop.objective.multipliers(values))
            terms = self._terms(x, moved, strength)
            last = (breach <= _PROGRESS) | (strength >= strongest)
            fresh = loop.method._init(self.objective.space, loop.step_size)
            before = inner._replace(
                memory=select(rough & ~slow, inner.memory, fresh),
                evals=inner.evals + 2,
                hessian_evals=inner.hessian_evals + PROBES,
            )
            started = self._round(terms).restart(
                before, x, jnp.where(last, 0, _ROUGH * jnp.ones_like(breach))
            )
            kept = jnp.where(escaped, state.breach, breach)
            return ConstrainedState(started, terms, x, strength, kept, state.status)

        state = state._replace(status=status)
        return when(state.running, next_round, state)


def _or_one(sizes: Array) -> Array:
    return jnp.where(sizes > 0, sizes, 1)

"""Proximal gradient steps, with Newton's steps once the zeros have settled."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import curved_name
from rgeo._leaves.space import Arrays, Space, add, scale, select
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import when
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._penalty import Face, Penalized, same_side
from rgeo.solvers._probing import rounding
from rgeo.solvers._result import Status
from rgeo.solvers._units import PROBES, balance, everywhere, scatter, sizes, times
from rgeo.solvers._verdict import Finding, examine

# A step may rise to the highest of so many earlier values.
_RECENT = 8
# After so many steps with the same signs, the point is examined.
_CALM = 16
# After so many steps, the units are measured again.
_STALE = 64
_PATIENCE = 200


class _Memory(NamedTuple):
    """An entry's rate is `rate` times its `ease`, which is about the inverse of its curvature."""

    rate: Array
    ease: Arrays
    recent: Array
    least: Array  # The least gradient norm since the last visible gain.
    age: Array
    calm: Array
    idle: Array  # For how many steps neither the value nor the gradient norm has fallen.


@dataclasses.dataclass(frozen=True, eq=False)
class ProximalGradient(Method):
    """Minimises a smooth function plus a weighted sum of the entries' magnitudes.

    That sum, the l1 penalty, makes a solution sparse, and the zeros come out exact. Leave it out of
    the function: this method adds it, and the result's `value` includes it. `grad_norm` is the norm
    of the least subgradient. A penalised leaf must be flat, on a `Sphere` or on `Stiefel`; other
    leaves may be on any manifold.

    Args:
        l1: The weight, 0 or more: one number for all leaves, or a dict from path patterns to
            weights, where a leaf that none matches has 0. A weight may be an array that broadcasts
            to its leaf, and may be traced.

    Raises:
        ValueError: When solving, if a penalised leaf is on another manifold, or for a weight < 0.

    Examples:
        >>> target, method = jnp.array([3.0, 0.5, -2.0]), rgeo.solvers.ProximalGradient(l1=1.0)
        >>> fit = rgeo.minimize(lambda x: jnp.sum((x - target) ** 2) / 2, target, {}, method)
        >>> fit.x.round(4).tolist()
        [2.0, 0.0, -1.0]

    References:
        Chen, Ma, So and Zhang, "Proximal Gradient Method for Nonsmooth Optimization over the
        Stiefel Manifold" (2020). For the step's length, Wright, Nowak and Figueiredo, "Sparse
        Reconstruction by Separable Approximation" (2009).
    """

    l1: Any

    _smooth: ClassVar[bool] = False

    def _objective(self, given: Objective, gtol: ArrayLike | None) -> Objective:
        if given.preconditioner(given.space.start):
            raise ValueError(
                "ProximalGradient scales each entry itself, and has no preconditioner."
            )
        return Penalized(given, self.l1)

    def _init(self, space: Space, step_size: ArrayLike | None) -> _Memory:
        none, one = jnp.zeros((), jnp.int32), jnp.ones((), space.dtype)
        ease = [jnp.ones_like(part.real) for part in space.start]
        rate = one * jnp.asarray(0.5 if step_size is None else step_size, space.dtype)
        recent = jnp.full(_RECENT, -jnp.inf, space.dtype)
        return _Memory(rate, ease, recent, jnp.inf * one, none, none, none)

    def _resume(self, space: Space, memory: _Memory, step_size: ArrayLike | None) -> _Memory:
        return memory._replace(recent=jnp.full_like(memory.recent, -jnp.inf))

    def _move(self, objective: Any, start: Point, memory: _Memory, step_size: Any) -> Move:
        space, x, fixed = objective.space, start.x, step_size is not None
        ease, products = memory.ease, jnp.zeros((), jnp.int32)
        if not fixed:
            stale = memory.age % _STALE == 0
            ease, products = when(stale, lambda _: _ease(objective, start), (ease, products))
        rates = scale(memory.rate, ease)
        heading, y = objective.step(start, rates)
        end, step = objective.evaluate(y), times(rates, heading)

        # A penalised leaf's heading is in the surrounding space's metric, which may not be its own.
        headings = zip(objective.weights, heading, space.each("gradient", x, heading), strict=True)
        downhill = [plain if w is None else own for w, plain, own in headings]

        noise, recent = objective.noise(start), jnp.roll(memory.recent, 1).at[0].set(start.value)
        allowed = recent.max() + noise - space.inner(x, step, downhill) / 1024
        taken = (end.finite & (end.value <= allowed)) | fixed
        # Where an entry keeps its sign, the change of the gradient shows the curvature.
        pairs = zip(objective.weights, x, y, strict=True)
        smooth = [jnp.array(True) if w is None else same_side(a, b) | (w == 0) for w, a, b in pairs]
        along = times(smooth, step)
        change = times(smooth, add(space.transport(y, x, end.grad), -1, start.grad))
        fall, bend = space.inner(x, along, downhill), space.inner(x, along, change)
        growth = jnp.where(bend > 0, fall / bend, jnp.where(fall > 0, 4, 1))
        rate = memory.rate * jnp.where(taken, jnp.clip(growth, 1e-3, 1e3), 0.25)

        gained = end.value < recent.min(where=recent > -jnp.inf, initial=jnp.inf) - noise
        progress = taken & (gained | (end.grad_norm < 0.9 * memory.least))
        same = everywhere([flag | (a == b) for flag, a, b in zip(smooth, x, y, strict=True)])
        kept = _Memory(
            memory.rate if fixed else jnp.minimum(rate, space.epsilon**-2),
            ease,
            recent,
            jnp.where(progress, end.grad_norm, memory.least),
            memory.age + 1,
            jnp.where(same | ~taken, memory.calm + 1, 0),
            jnp.where(progress, 0, memory.idle + 1),
        )
        due = (kept.calm % _CALM == _CALM - 1) | (kept.age % (4 * _STALE) == 0)
        stuck = _is_stuck(kept)
        return Move(
            select(taken, end, start), kept, stuck, 1 + jnp.sign(products), products, True, due=due
        )

    def _examine(self, objective: Any, at: Point, memory: _Memory, may_polish: Array) -> Finding:
        """What is held must have no slope beyond rounding; the rest is examined as if smooth."""
        space, x, face = objective.space, at.x, Face(objective, at.x)
        blur = rounding(objective, at, [jnp.ones_like(part.real) for part in x])[1]
        pairs = zip(objective.weights, at.egrad, strict=True)
        forces = [(jnp.abs(g) + (0 if w is None else w)).astype(g.dtype) for w, g in pairs]
        # Mixed signs keep their size on the way through the tangent space and the metric.
        forces = space.each("gradient", x, times(list(map(jnp.sign, scatter(x, 0))), forces))
        limits = add(scale(4, blur), 16 * space.epsilon, sizes(space, x, forces))
        flat = [a <= b for a, b in zip(sizes(space, x, at.grad), limits, strict=True)]
        holds = everywhere([ok | ~held for ok, held in zip(flat, face.held, strict=True)])

        no, verdict = jnp.array(False), jnp.asarray(int(Status.CONVERGED), jnp.int32)
        found = Finding(at, no, no, verdict)
        leaves = zip(objective.weights, space.leaves.values(), strict=True)
        if any(w is None or not curved_name(leaf.manifold) for w, leaf in leaves):
            found = examine(face, face.evaluate(x), may_polish & ~everywhere(flat))
            found = found._replace(end=objective.evaluate(face.confined(found.end.x)[0]))

        slight = space.inner(x, at.grad, times(memory.ease, at.grad)) <= 16 * objective.noise(at)
        failure = jnp.where(slight, int(Status.STALLED), int(Status.LINE_SEARCH_FAILED))
        status = jnp.where(holds, found.status, failure)
        goes_on = (status != int(Status.CONVERGED)) & ~_is_stuck(memory) & (at.grad_norm > 0)
        status = jnp.where(goes_on, int(Status.RUNNING), status).astype(jnp.int32)
        return found._replace(status=status, evals=found.evals + PROBES + 2)


def _is_stuck(memory: _Memory) -> Array:
    return (memory.idle > _PATIENCE) | (memory.rate == 0)


def _ease(objective: Penalized, at: Point) -> tuple[Arrays, Array]:
    """For each entry, about the inverse of its curvature, and the Hessian products that it took."""
    units, products = balance(objective, at)
    found = []
    leaves = objective.space.leaves.values()
    for leaf, x, unit, weights in zip(leaves, at.x, units, objective.weights, strict=True):
        ease = unit**2
        if weights is not None and curved_name(leaf.manifold):
            # On a curved leaf the penalty bends too.
            stiffness = weights.max() * safe_reciprocal(jnp.abs(x).max())
            ease = safe_reciprocal(safe_reciprocal(ease) + stiffness)
        elif weights is not None:
            ease = jnp.where(unit > 0, ease, 4 * jnp.abs(x) * safe_reciprocal(weights))
        found.append(ease)
    return found, products

"""Putting points and buffers back on their manifolds from time to time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from rgeo._leaves.assignment import match
from rgeo._leaves.paths import PyTree, replace
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._numerics.arguments import require
from rgeo._transforms.buffers import no_steps
from rgeo._transforms.leafwise import Transformation, current_leaves
from rgeo.manifolds.base import Manifold


class StabilizeState(NamedTuple):
    """The state of `stabilize`.

    Attributes:
        count: Steps since the last projection.
        inner_state: The wrapped optimiser's state.
    """

    count: Array  # type: ignore[assignment]
    inner_state: optax.OptState


def stabilize(
    tx: optax.GradientTransformation, manifolds: Manifolds, *, every: int = 100
) -> Transformation:
    """Puts points and buffers back on their manifolds on every `every`-th step.

    On those steps `tx` runs at the projected point, which brings its buffers there, and
    the move to that point joins the update. rgeo's own retractions do not drift, so this
    is for parameters that something else changes too. Leaves without a gradient are left
    alone.
    """
    parse(manifolds)
    require("every", every, lambda n: (n >= 1) & (n % 1 == 0), "a whole number that is 1 or more")
    inner = optax.with_extra_args_support(tx)

    def init(params: PyTree) -> StabilizeState:
        return StabilizeState(no_steps(), inner.init(params))

    def update(
        updates: PyTree, state: StabilizeState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, StabilizeState]:
        leaves = current_leaves(params, manifolds, extra.get("manifolds"))
        due = state.count + 1 >= every
        points = {
            path: lax.cond(due, _project, _keep, *leaves[path])
            for path in match(updates, params, leaves, "a gradient")
        }
        updates, inner_state = inner.update(
            updates, state.inner_state, replace(params, points), **extra
        )
        steps = {
            path: u + (points[path] - leaves[path].x).astype(u.dtype)
            for path, u in match(updates, params, leaves, "an update").items()
            if path in points
        }
        return replace(updates, steps), StabilizeState(
            jnp.where(due, 0, state.count + 1), inner_state
        )

    return Transformation(init, update)


def _project(manifold: Manifold, x: Array) -> Array:
    return manifold.project(x)


def _keep(manifold: Manifold, x: Array) -> Array:
    return x

"""Putting points and buffers back on their manifolds from time to time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rgeo._leaves.assignment import match
from rgeo._leaves.paths import PyTree, by_path, replace
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._numerics.arguments import require
from rgeo._transforms.buffers import no_steps
from rgeo._transforms.walk import Transformation, Walk
from rgeo.manifolds.base import Manifold


class StabilizeState(NamedTuple):
    """The state of `stabilize`.

    Attributes:
        count: Steps since the last projection.
        inner_state: The wrapped optimiser's state.

    Examples:
        >>> state = rgeo.stabilize(rgeo.sgd(0.1, {}), {}, every=10).init(jnp.eye(2, 3))
        >>> int(state.count)
        0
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

    Args:
        tx: An optimiser whose updates are tangent vectors.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        every: The number of steps from one repair to the next.

    Returns:
        An optimiser whose state holds a step count and `tx`'s state.

    Raises:
        ValueError: If `every` is not a whole number that is 1 or more.

    Examples:
        >>> ball, x = rgeo.PoincareBall(), jnp.array([0.5, 0.0])
        >>> tx = rgeo.stabilize(rgeo.sgd(0.1, ball), ball, every=1)
        >>> updates, _ = tx.update(0 * x, tx.init(x), 3 * x)
        >>> rgeo.check(rgeo.apply_updates(3 * x, updates, ball), ball)
    """
    parse(manifolds)
    require("every", every, lambda n: (n >= 1) & (n % 1 == 0), "a whole number that is 1 or more")
    inner = optax.with_extra_args_support(tx)

    def init(params: PyTree) -> StabilizeState:
        return StabilizeState(no_steps(), inner.init(params))

    def update(
        updates: PyTree, state: StabilizeState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, StabilizeState]:
        walk = Walk(updates, params, manifolds, extra)
        due, before = state.count + 1 >= every, by_path(params)
        stored = {path: leaf.x for path, leaf in walk.leaves.items()}
        points = walk.map(lambda m, _, u, x: _project_if(due, m, x), walk.given, stored)
        updates, inner_state = inner.update(
            updates, state.inner_state, replace(params, points), **extra
        )
        steps = {
            path: u + (points[path] - before[path]).astype(u.dtype)
            for path, u in match(updates, params, walk.leaves, "an update").items()
            if path in points
        }
        count = jnp.where(due, 0, state.count + 1)
        return replace(updates, steps), StabilizeState(count, inner_state)

    return Transformation(init, update)


@jax.jit
def _project_if(due: Array, manifold: Manifold, x: Array) -> Array:
    return lax.cond(due, manifold.project, lambda x: x, x)

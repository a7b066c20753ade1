"""Taking the step."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import DTypeLike

from rgeo._leaves.assignment import assign, match
from rgeo._leaves.paths import PyTree, by_path, replace
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._leaves.stacking import map_stacked
from rgeo._numerics.dtypes import round_to, working_dtype
from rgeo._transforms.strict import announce_additive, require_same_geometry, unguard
from rgeo._transforms.walk import Transformation, current_leaves
from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import STEP_METHODS, take_step
from rgeo.manifolds._operations import POINT, STATIC, VECTOR
from rgeo.manifolds._shapes import axes_of, has_boundary, storable
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.euclidean import Euclidean


def apply_updates(params: PyTree, updates: PyTree, manifolds: Manifolds) -> PyTree:
    """Retracts each leaf along the tangent part of its update.

    A leaf keeps its dtype, and keeps its bits if its update is zero or `None`.

    Examples:
        >>> rgeo.apply_updates(jnp.array([1.0, 0.0]), jnp.array([0.0, 0.75]), rgeo.Sphere())
        Array([0.8, 0.6], dtype=float32)
    """
    leaves = assign(params, manifolds)
    require_same_geometry(updates, leaves)
    steps = match(unguard(updates), params, leaves, "an update")
    calls = {path: (*leaves[path], u) for path, u in steps.items()}
    moved = map_stacked(take_step, calls, broadcasts=True)
    return replace(params, moved)


def as_additive(tx: optax.GradientTransformation, manifolds: Manifolds) -> Transformation:
    """Makes `tx` return `retract(x, u) - x`, for code that calls `optax.apply_updates`.

    Put it outermost: a link after it would scale a chord, not a tangent vector. Euclidean
    leaves pass through, a `None` update becomes zero, and the state is `tx`'s own.

    Examples:
        >>> tx = rgeo.as_additive(rgeo.sgd(0.75, rgeo.Sphere()), rgeo.Sphere())
        >>> x = jnp.array([1.0, 0.0])
        >>> updates, _ = tx.update(jnp.array([0.0, -1.0]), tx.init(x), x)
        >>> optax.apply_updates(x, updates)
        Array([0.8, 0.6], dtype=float32)
    """
    parse(manifolds)
    inner = optax.with_extra_args_support(tx)

    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        if extra.get("indices") is not None:
            raise ValueError(
                "Updates of single rows cannot be added to a table. Use rgeo.sparse.apply_updates."
            )
        leaves = current_leaves(params, manifolds, extra)
        updates, state = inner.update(updates, state, params, **extra)
        require_same_geometry(updates, leaves)
        announce_additive(leaves)
        chords = {
            path: jnp.zeros_like(x) if hasattr(x, "dtype") else None
            for path, x in by_path(params).items()
            if not isinstance(x, optax.MaskedNode)
        }
        steps = match(unguard(updates), params, leaves, "an update")
        calls = {path: (*leaves[path], u) for path, u in steps.items()}
        chords |= map_stacked(_chord, calls, broadcasts=True)
        return replace(params, chords), state

    return Transformation(inner.init, update)


def _chord(manifold: Manifold, x: Array, u: Array) -> Array:
    wider = jnp.issubdtype(u.dtype, jnp.inexact) and jnp.finfo(u.dtype).bits > 32
    return additive_step(manifold, x, u.astype(working_dtype(x.dtype)) if wider else u, x.dtype)


@derived((POINT, VECTOR, STATIC), VECTOR, rounds=False, follows=STEP_METHODS)
def additive_step(manifold: Manifold, x: Array, u: Array, dtype: DTypeLike) -> Array:
    """What to add to `x`, which is stored in `dtype`, to arrive where the update `u` leads."""
    step = round_to(storable(manifold, x, take_step(manifold, x, u), dtype) - x, dtype)
    # The sum cancels where a value shrinks a lot, and may then round onto the edge.
    for shorter in (
        (1 - 4 * float(jnp.finfo(dtype).eps), 1 / 2, 0) if has_boundary(manifold) else ()
    ):
        inside = manifold.residual(round_to(x + step, dtype)) < 1
        share = jnp.expand_dims(jnp.where(inside, 1, shorter), axes_of(manifold, x.shape))
        step = round_to(step * share, dtype)
    return step


@form(additive_step, Euclidean, stands_for=(*STEP_METHODS, "exp"))
def _add_as_it_is(flat: Euclidean, x: Array, u: Array, dtype: DTypeLike) -> Array:
    return u

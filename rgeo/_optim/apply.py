"""Taking the step."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from rgeo._backend.dtypes import working_dtype
from rgeo._leaves.assignment import assign, match
from rgeo._leaves.paths import PyTree, by_path, replace
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._leaves.stacking import map_stacked
from rgeo._optim.strict import require_same_geometry, unguard
from rgeo._optim.walk import Transformation, announce_additive, as_transformation, current_leaves
from rgeo.manifolds._core.manifold import Manifold


def apply_updates(params: PyTree, updates: PyTree, manifolds: Manifolds) -> PyTree:
    """Retracts each leaf along the tangent part of its update.

    A leaf keeps its dtype, and keeps its bits if its update is zero or `None`.

    Args:
        params: The current points.
        updates: What an optimiser's `update` gave: a tree like `params`.
        manifolds: One manifold, or a dict from path patterns to manifolds.

    Returns:
        The new points, in a tree like `params`.

    Raises:
        ValueError: If an update's path or shape fits no leaf, or a pattern matches none.

    Examples:
        >>> rgeo.apply_updates(jnp.array([1.0, 0.0]), jnp.array([0.0, 0.75]), rgeo.Sphere())
        Array([0.8, 0.6], dtype=float32)
    """
    leaves = assign(params, manifolds)
    require_same_geometry(updates, leaves)
    steps = match(unguard(updates), params, leaves, "an update")
    calls = {path: (*leaves[path], u) for path, u in steps.items()}
    moved = map_stacked(lambda manifold, x, u: manifold._take_step(x, u), calls, broadcasts=True)
    return replace(params, moved)


def as_additive(tx: optax.GradientTransformation, manifolds: Manifolds) -> Transformation:
    """Makes `tx` return `retract(x, u) - x`, so that `optax.apply_updates` lands exactly.

    Put it outermost: a link after it would scale a chord, not a tangent vector. Euclidean
    leaves pass through, a `None` update becomes zero, and the state is `tx`'s own.

    Args:
        tx: An optimiser whose updates are tangent vectors.
        manifolds: One manifold, or a dict from path patterns to manifolds.

    Returns:
        An optimiser whose updates are for `optax.apply_updates`.

    Raises:
        ValueError: In `update`, if `params` is missing or `indices` is given.

    Examples:
        >>> tx = rgeo.as_additive(rgeo.sgd(0.75, rgeo.Sphere()), rgeo.Sphere())
        >>> x = jnp.array([1.0, 0.0])
        >>> updates, _ = tx.update(jnp.array([0.0, -1.0]), tx.init(x), x)
        >>> optax.apply_updates(x, updates)
        Array([0.8, 0.6], dtype=float32)
    """
    parse(manifolds)
    inner = as_transformation("as_additive", tx)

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
        announce_additive(leaves, extra)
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
    return manifold._additive_step(x, u.astype(working_dtype(x.dtype)) if wider else u, x.dtype)

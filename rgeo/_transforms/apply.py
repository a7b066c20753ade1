"""Taking the step."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from rgeo._leaves.assignment import assign, match
from rgeo._leaves.paths import PyTree, by_path, replace
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._leaves.stacking import map_stacked
from rgeo._numerics.dtypes import working_dtype
from rgeo._transforms.headings import HEADINGS, Headings, WholeStep
from rgeo._transforms.strict import announce_additive, require_same_geometry, unguard
from rgeo._transforms.walk import Transformation, current_leaves
from rgeo.manifolds._moments import Heading, follow
from rgeo.manifolds._moves import additive_step, take_step
from rgeo.manifolds.base import Manifold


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
    moved = map_stacked(take_step, calls, broadcasts=True)
    return replace(params, moved)


def as_additive(tx: optax.GradientTransformation, manifolds: Manifolds) -> Transformation:
    """Makes `tx` return `retract(x, u) - x`, for code that calls `optax.apply_updates`.

    Put it outermost: a link after it would scale a chord, not a tangent vector. Euclidean
    leaves pass through, a `None` update becomes zero, and the state is `tx`'s own.

    Args:
        tx: An optimiser whose updates are tangent vectors. One of rgeo's own, with nothing around
            it, may then take fewer passes over a large table.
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
    inner = optax.with_extra_args_support(tx)

    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        if extra.get("indices") is not None:
            raise ValueError(
                "Updates of single rows cannot be added to a table. Use rgeo.sparse.apply_updates."
            )
        leaves = current_leaves(params, manifolds, extra)
        headings = Headings(leaves)
        if isinstance(tx.update, WholeStep):
            extra[HEADINGS] = headings
        updates, state = inner.update(updates, state, params, **extra)
        require_same_geometry(updates, leaves)
        announce_additive(leaves)
        chords = {
            path: jnp.zeros_like(x) if hasattr(x, "dtype") else None
            for path, x in by_path(params).items()
            if not isinstance(x, optax.MaskedNode)
        }
        steps = match(unguard(updates), params, leaves, "an update")
        calls = {path: (*leaves[path], u, headings.found.get(path)) for path, u in steps.items()}
        chords |= map_stacked(_chord, calls, broadcasts=True)
        return replace(params, chords), state

    return Transformation(inner.init, update)


def _chord(manifold: Manifold, x: Array, u: Array, heading: Heading | None) -> Array:
    if heading is not None and x.dtype == u.dtype == heading.buffer.dtype:
        return follow(manifold, x, u, heading)
    wider = jnp.issubdtype(u.dtype, jnp.inexact) and jnp.finfo(u.dtype).bits > 32
    return additive_step(manifold, x, u.astype(working_dtype(x.dtype)) if wider else u, x.dtype)

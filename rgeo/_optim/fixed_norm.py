"""Weights that keep the norms that they start with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from rgeo._leaves.assignment import Leaf, assign
from rgeo._leaves.paths import Path, PyTree, by_path, mirror, show
from rgeo._leaves.patterns import flatten
from rgeo._numerics.arguments import is_traced
from rgeo._numerics.dtypes import widen
from rgeo._numerics.guards import keep_if_zero
from rgeo._optim.optimizer import like_gradient
from rgeo._optim.state import check_buffers, require_state
from rgeo._optim.stock import update_present
from rgeo._optim.walk import Transformation, Walk, announce_additive, as_transformation
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.sphere import Sphere


class FixedNormState(NamedTuple):
    """The state of `fixed_norm`.

    Attributes:
        norms: The norms at the start, in a tree that mirrors the parameters; `None` if free.
        inner_state: The wrapped optimiser's state.

    Examples:
        >>> state = rgeo.fixed_norm(optax.sgd(0.1), axes=-1).init(jnp.array([3.0, 4.0]))
        >>> round(state.norms.item(), 4)
        5.0
    """

    norms: PyTree
    inner_state: optax.OptState


def fixed_norm(
    tx: optax.GradientTransformation, axes: int | tuple[int, ...] | Mapping[Any, Any]
) -> Transformation:
    """Keeps each row, column or matrix at the norm that it starts with, under any optax optimiser.

    `tx` sees only the part of the gradient that keeps the norm, and each step is scaled back to
    it. The updates are for `optax.apply_updates`. For one given norm, use `Sphere(axis, radius)`.

    Args:
        tx: An optimiser such as `optax.adam` or `optax.contrib.muon`.
        axes: The axis or axes that a norm is taken over, or a dict from path patterns to those.
            For a matrix, -1 means rows, -2 columns and (-2, -1) all of it. Other leaves are free.

    Returns:
        An optimiser that keeps the norms in its state.

    Raises:
        ValueError: If a pattern matches no leaf, or a leaf lacks one of its axes.

    Examples:
        >>> tx, w = rgeo.fixed_norm(optax.adam(0.5), axes=-1), jnp.array([[3.0, 4.0], [0.0, 2.0]])
        >>> updates, _ = tx.update(jnp.ones((2, 2)), tx.init(w), w)
        >>> jnp.linalg.norm(optax.apply_updates(w, updates), axis=-1).round(4).tolist()
        [5.0, 2.0]

    References:
        Loshchilov and others, "nGPT: Normalized Transformer with Representation Learning on the
        Hypersphere" (2024).
    """
    inner = as_transformation("fixed_norm", tx)
    spheres = {"/".join(pattern): Sphere(axis) for pattern, axis in flatten(axes)}

    def held_norms(leaves: dict[Path, Leaf]) -> dict[Path, Array]:
        held = {path: leaf for path, leaf in leaves.items() if leaf.manifold in spheres.values()}
        return {path: sphere.norm(widen(x), widen(x)) for path, (sphere, x) in held.items()}

    def widened(params: PyTree, leaves: dict[Path, Leaf]) -> PyTree:
        given = by_path(params)
        return mirror(params, {path: widen(jnp.asarray(given[path])) for path in leaves})

    def init(params: PyTree) -> FixedNormState:
        leaves = assign(params, spheres)
        norms = held_norms(leaves)
        for path, norm in norms.items():
            if not is_traced(norm) and not jnp.all((norm > 0) & jnp.isfinite(norm)):
                raise ValueError(
                    f"Leaf {show(path)} starts with a norm of {jnp.min(norm)}, so it could never "
                    "move. Give it another initialiser, or leave it out of axes."
                )
        return FixedNormState(mirror(params, norms), inner.init(widened(params, leaves)))

    def update(
        grads: PyTree, state: FixedNormState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, FixedNormState]:
        walk = Walk(grads, params, spheres, extra | {"manifolds": None})
        require_state(state, FixedNormState)
        norms, present = by_path(state.norms), held_norms(walk.leaves)
        check_buffers("norms", norms, present, walk.leaves)
        tangents = walk.map(lambda m, x, g: m.project_tangent(m.project(x), g), walk.given)
        steps, inner_state = update_present(
            inner, tangents, state.inner_state, widened(params, walk.leaves), extra
        )
        steps |= walk.map(_chord, {path: u for path, u in steps.items() if path in present}, norms)
        steps = {path: like_gradient(u, walk.given[path]) for path, u in steps.items()}
        announce_additive(steps, extra)
        return walk.updates(steps), state._replace(inner_state=inner_state)

    return Transformation(init, update)


def _chord(sphere: Manifold, x: Array, u: Array, norms: Array) -> Array:
    radius = jnp.expand_dims(norms, sphere.point_axes)
    y = radius * sphere.retract(sphere.project(x), u / radius)
    return keep_if_zero(u, x, y, sphere.point_axes) - x

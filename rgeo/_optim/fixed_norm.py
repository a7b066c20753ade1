"""Weights that keep the norms that they start with."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rgeo._backend.dtypes import widen
from rgeo._backend.sharding import layout_of, partitioned
from rgeo._backend.tracers import is_traced
from rgeo._leaves.assignment import Leaf, assign, curved_name
from rgeo._leaves.paths import Path, PyTree, by_path, mirror, show
from rgeo._leaves.patterns import flatten
from rgeo._numerics.guards import direction, keep_if_zero, keep_where
from rgeo._optim.buffers import no_steps
from rgeo._optim.drift import like_gradient
from rgeo._optim.hyperparameters import Rate, injectable, rate_at, require_rate
from rgeo._optim.state import check_buffers, require_state
from rgeo._optim.stock import update_present
from rgeo._optim.walk import Transformation, Walk, announce_additive, as_transformation
from rgeo.manifolds._core.manifold import LARGEST_DRIFT, Manifold
from rgeo.manifolds.sphere import Sphere

Axes: TypeAlias = int | tuple[int, ...] | Mapping[Any, Any]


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


def fixed_norm(tx: optax.GradientTransformation, axes: Axes) -> Transformation:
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
        ValueError: If a pattern matches no leaf, a leaf lacks one of its axes, or a norm differs by
            a tenth from the one in the state. Under `jit`, the last gives NaN.

    Examples:
        >>> tx, w = rgeo.fixed_norm(optax.adam(0.5), axes=-1), jnp.array([[3.0, 4.0], [0.0, 2.0]])
        >>> updates, _ = tx.update(jnp.ones((2, 2)), tx.init(w), w)
        >>> jnp.linalg.norm(optax.apply_updates(w, updates), axis=-1).round(4).tolist()
        [5.0, 2.0]

    References:
        Loshchilov and others, "nGPT: Normalized Transformer with Representation Learning on the
        Hypersphere" (2024).
    """
    inner, held = as_transformation("fixed_norm", tx), _HeldNorms(axes)

    def init(params: PyTree) -> FixedNormState:
        return FixedNormState(held.start(params), inner.init(_widened(params)))

    def update(
        grads: PyTree, state: FixedNormState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, FixedNormState]:
        require_state(state, FixedNormState)
        walk = held.walk(grads, params, extra)
        tangents = walk.map(lambda m, x, g: m.project_tangent(x, g), walk.given, restacked=False)
        wide = _widened(params)
        steps, inner_state = update_present(inner, tangents, state.inner_state, wide, extra)
        updates = held.chords(walk, steps, state.norms, Sphere.retract, extra)
        return updates, FixedNormState(state.norms, inner_state)

    return Transformation(init, update)


class HyperballState(NamedTuple):
    """The state of `hyperball`.

    Attributes:
        count: The step that a schedule sees.
        norms: The norms at the start, in a tree that mirrors the parameters; `None` if free.
        inner_state: The wrapped optimiser's state.

    Examples:
        >>> state = rgeo.hyperball(optax.sgd(1.0), 0.02, axes=-1).init(jnp.array([3.0, 4.0]))
        >>> int(state.count), round(state.norms.item(), 4)
        (0, 5.0)
    """

    count: Array  # type: ignore[assignment]
    norms: PyTree
    inner_state: optax.OptState


@injectable
def hyperball(tx: optax.GradientTransformation, learning_rate: Rate, axes: Axes) -> Transformation:
    """Moves each weight by a set share of its norm, which stays as it starts.

    With u the update of `tx` and R the norm at the start, the weight W goes to W + η R u / ‖u‖,
    scaled back to the norm R. So `tx` gives only the direction, and the rate η is about the angle
    that W turns by. Other leaves get u. The updates are for `optax.apply_updates`.

    Args:
        tx: An optimiser such as `optax.adam` or `optax.contrib.muon`, at the other leaves' rate.
        learning_rate: η: a number or a schedule.
        axes: The axes that a norm is taken over, as in `fixed_norm`.

    Returns:
        An optimiser that keeps the norms in its state.

    Raises:
        ValueError: If the rate is negative, a pattern matches no leaf, or a leaf lacks one of its
            axes.

    Examples:
        >>> tx, w = rgeo.hyperball(optax.sgd(1.0), 0.75, axes=-1), jnp.array([5.0, 0.0])
        >>> updates, _ = tx.update(jnp.array([0.0, -1e-3]), tx.init(w), w)
        >>> optax.apply_updates(w, updates).round(4).tolist()
        [4.0, 3.0]

    References:
        The Hyperball method, arXiv 2606.16899 (2026).
    """
    require_rate(learning_rate)
    inner, held = as_transformation("hyperball", tx), _HeldNorms(axes)

    def init(params: PyTree) -> HyperballState:
        return HyperballState(no_steps(), held.start(params), inner.init(_widened(params)))

    def update(
        grads: PyTree, state: HyperballState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, HyperballState]:
        require_state(state, HyperballState)
        walk, rate = held.walk(grads, params, extra), rate_at(learning_rate, state.count)

        def turn(sphere: Sphere, x: Array, u: Array) -> Array:
            unit = partitioned(lambda u: direction(u, sphere.point_axes), u, layout=layout_of(u))
            step = jnp.asarray(rate, x.dtype) * unit
            return keep_if_zero(step, x, sphere.project(x + step), sphere.point_axes)

        given = {path: widen(g) for path, g in walk.given.items()}
        wide = _widened(params)
        steps, inner_state = update_present(inner, given, state.inner_state, wide, extra)
        updates = held.chords(walk, steps, state.norms, turn, extra)
        return updates, HyperballState(optax.safe_increment(state.count), state.norms, inner_state)

    return Transformation(init, update)


class _HeldNorms:
    """The leaves that keep their norms, each on the unit sphere once it is divided by those."""

    def __init__(self, axes: Axes) -> None:
        self._spheres = {"/".join(pattern): Sphere(axis) for pattern, axis in flatten(axes)}

    def start(self, params: PyTree) -> PyTree:
        leaves = _on_spheres(assign(params, self._spheres))
        norms = {path: _norms(*leaf) for path, leaf in leaves.items()}
        for path, norm in norms.items():
            if not is_traced(norm) and not jnp.all((norm > 0) & jnp.isfinite(norm)):
                raise ValueError(
                    f"Leaf {show(path)} starts with a norm of {jnp.min(norm)}, so it could never "
                    "move. Give it another initialiser, or leave it out of axes."
                )
        return mirror(params, norms)

    def walk(self, grads: PyTree, params: PyTree, extra: dict[str, Any]) -> Walk:
        return Walk(grads, params, self._spheres, extra | {"manifolds": None})

    def chords(
        self,
        walk: Walk,
        steps: dict[Path, Array],
        norms: PyTree,
        move: Callable[[Sphere, Array, Array], Array],
        extra: dict[str, Any],
    ) -> PyTree:
        """What to add to each leaf. `move` takes a held one's point and step on the unit sphere."""

        def chord(sphere: Sphere, x: Array, u: Array, norms: Array) -> Array:
            radius = jnp.expand_dims(norms, sphere.point_axes)
            start = x / radius
            end = move(sphere, start, u / radius)
            square = jnp.expand_dims(sphere.inner(start, start, start), sphere.point_axes)
            is_held = abs(jnp.sqrt(square) - 1) < LARGEST_DRIFT
            return keep_where(end == start, x, radius * end) - jnp.where(is_held, 1, jnp.nan) * x

        leaves, stored = _on_spheres(walk.leaves), by_path(norms)
        expected = {path: _norms.eval_shape(*leaf) for path, leaf in leaves.items()}
        check_buffers("norms", stored, expected, walk.leaves)
        for path in leaves.keys() & steps.keys():
            _require_norms(path, leaves[path], stored[path])
        steps = steps | walk.map(chord, {p: u for p, u in steps.items() if p in leaves}, stored)
        announce_additive(steps, extra)
        return walk.updates({path: like_gradient(u, walk.given[path]) for path, u in steps.items()})


def _on_spheres(leaves: dict[Path, Leaf]) -> dict[Path, Leaf]:
    return {path: leaf for path, leaf in leaves.items() if curved_name(leaf.manifold)}


@jax.jit
def _norms(sphere: Manifold, x: Array) -> Array:
    return sphere.norm(widen(x), widen(x))


def _require_norms(path: Path, leaf: Leaf, held: Array) -> None:
    if is_traced((leaf, held)) or is_traced(ratios := _norms(*leaf) / held):
        return
    ratio = np.ravel(ratios)[np.argmax(abs(np.ravel(ratios) - 1))] if ratios.size else 1
    if abs(ratio - 1) >= LARGEST_DRIFT:
        raise ValueError(
            f"Leaf {show(path)} has a norm that is {ratio:.3g} times the one in the state. If its "
            "weights were loaded after init, call init again with them. Under shard_map, each "
            "device must hold the whole of the axes that a norm is taken over."
        )


def _widened(params: PyTree) -> PyTree:
    return mirror(params, {path: widen(x) for path, (_, x) in assign(params, {}).items()})

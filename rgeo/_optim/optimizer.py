"""What makes a chain of links an optimiser: a checked start, and updates that may be added.

An update is a tangent vector, and adding one leaves the manifold by its square. So each update also
holds the way back from where the last one led, and those errors do not build up. On the manifold
that way is 0.
"""

import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import optax

from rgeo._backend.dtypes import mixing_dtypes
from rgeo._backend.sharding import on_mesh_of
from rgeo._backend.sums import fused_add
from rgeo._backend.tracers import is_traced
from rgeo._leaves.assignment import Leaf, assign, curved_name
from rgeo._leaves.membership import check
from rgeo._leaves.paths import Path, PyTree, by_path, is_absent, replace, show
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._leaves.stacking import map_stacked
from rgeo._optim.hyperparameters import Rate, require_rate
from rgeo._optim.walk import Transformation, Walk
from rgeo.manifolds._core.shapes import axes_of

# Holds the place of `riemannian_gradient` in a state, where the next link does that work too.
EMPTY_SLOT = optax.identity()
# From this many entries on, each moves 16 times less than it would under optax.
_LARGE_POINT = 256


def optimizer(
    manifolds: Manifolds, *links: optax.GradientTransformation, rate_is_per_point: bool = False
) -> Transformation:
    """The links in a chain, which takes Euclidean gradients and gives tangent vectors."""
    tx = returning(optax.chain(*links), manifolds)

    def init(params: PyTree) -> optax.OptState:
        if rate_is_per_point:
            _warn_of_large_points(assign(params, manifolds))
        return tx.init(params)

    return Transformation(init, tx.update)


def returning(tx: Transformation, manifolds: Manifolds) -> Transformation:
    """`tx`, with the way back onto the manifold in each update, and the gradients' dtypes."""
    parse(manifolds)

    def init(params: PyTree) -> optax.OptState:
        check(params, manifolds)
        return _spoil_if_off(tx.init(params), assign(params, manifolds))

    @mixing_dtypes()
    def update(
        grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        walk = Walk(grads, params, manifolds, extra)
        curved = {p: walk.leaves[p].x for p in walk.given if curved_name(walk.leaves[p].manifold)}
        steady = {p: x for p, x in curved.items() if walk.leaves[p].manifold._tolerates_drift}
        drifting = {p: x for p, x in curved.items() if p not in steady}
        moved = walk.map(lambda m, x, _, stored: m._restored(x, stored.dtype), drifting, drifting)
        ways = walk.map(lambda m, x, _, stored: m._way_back(x, stored.dtype), steady, steady)
        ways |= walk.map(lambda m, x, y: y - x, moved)
        updates, state = tx.update(grads, state, replace(params, moved), **extra)
        steps = {path: u for path, u in by_path(updates).items() if path in walk.given}
        steps |= walk.map(lambda m, x, way, u: fused_add(u, way), ways, steps)
        return replace(
            updates, {p: like_gradient(u, walk.given[p]) for p, u in steps.items()}
        ), state

    return Transformation(init, update)


def descend(learning_rate: Rate, manifolds: Manifolds) -> Transformation:
    """`optax.scale_by_learning_rate`, which keeps like leaves in their stacks."""
    require_rate(learning_rate)
    link = optax.scale_by_learning_rate(learning_rate)

    def update(updates: PyTree, state: Any, params: PyTree = None, **extra: Any) -> Any:
        walk = Walk(updates, params, manifolds, extra)
        scale = -jnp.asarray(
            learning_rate(state.count) if callable(learning_rate) else learning_rate
        )
        steps = walk.map(lambda m, x, u: scale.astype(u.real.dtype) * u, walk.given)
        return walk.updates(steps), link.update((), state)[1]

    return Transformation(link.init, update)


def like_gradient(u: Any, grad: Any) -> Any:
    """The update `u` in the dtype of `grad`, as `optax.apply_if_finite` needs it."""
    dtype = jnp.result_type(grad)
    same_kind = jnp.issubdtype(dtype, jnp.inexact) and jnp.iscomplexobj(u) == jnp.iscomplexobj(grad)
    if dtype == jnp.float16:  # A finite step must not become an infinite one.
        most = float(jnp.finfo(dtype).max)
        u = jnp.where(jnp.isfinite(u), jnp.clip(u, -most, most), u)
    return u.astype(dtype) if same_kind else u


def _spoil_if_off(state: optax.OptState, leaves: dict[Path, Leaf]) -> optax.OptState:
    """Under `jit` a start cannot be refused. One that is far off gets buffers of NaN instead."""
    traced = {
        p: leaf for p, leaf in leaves.items() if curved_name(leaf.manifold) and is_traced(leaf)
    }
    is_near = map_stacked(lambda m, x: jnp.all(m.residual(jax.lax.stop_gradient(x)) < 1), traced)
    spoilt = {}
    for path, buffer in by_path(state).items() if traced else ():
        owner = next((path[i:] for i in range(len(path) + 1) if path[i:] in traced), None)
        if owner is not None and not is_absent(buffer) and _is_inexact_array(buffer):
            with on_mesh_of(is_near[owner]):
                spoilt[path] = jnp.where(is_near[owner], buffer, jnp.nan)
    return replace(state, spoilt) if spoilt else state


def _is_inexact_array(buffer: Any) -> bool:
    return (
        isinstance(buffer, jax.Array)
        and jnp.issubdtype(buffer.dtype, jnp.inexact)
        and bool(buffer.ndim)
    )


def _warn_of_large_points(leaves: dict[Path, Leaf]) -> None:
    """A rate that suits the free leaves would leave a large matrix as good as frozen."""
    points = {p: [x.shape[axis] for axis in axes_of(m, x.shape)] for p, (m, x) in leaves.items()}
    sizes = {path: math.prod(shape) for path, shape in points.items() if len(shape) > 1}
    has_free = any(not points[p] and not curved_name(leaf.manifold) for p, leaf in leaves.items())
    if has_free and max(sizes.values(), default=0) >= _LARGE_POINT:
        path = max(sizes, key=sizes.__getitem__)
        warnings.warn(
            f"Leaf {show(path)} is on {leaves[path].manifold}, where this optimiser's rate is how "
            f"far a whole point of {sizes[path]:,} entries moves. Each entry will move about "
            f"{math.isqrt(sizes[path])} times less than those of the free leaves. To train a "
            "network at optax's rates, use rgeo.lift(optax.adamw(rate), manifolds), or give this "
            "leaf a rate of its own with optax.partition.",
            stacklevel=3,
        )

"""Runs many like leaves as one stack, so that their geometry is compiled once, not once each."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rgeo._backend.tracers import is_traced
from rgeo._leaves.paths import Path
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds._core.shapes import axes_of, takes_batch

# XLA's time to compile a stack grows faster than its height, and stacks alike share their code.
_FEWEST_LEAVES, _MOST_LEAVES = 4, 64
# A stack is a copy, so large leaves go alone.
_MOST_ENTRIES = 2**22


def map_stacked(
    f: Callable[..., Any],
    calls: Mapping[Path, tuple[Any, ...]],
    *,
    broadcasts: bool = False,
    restacked: bool = False,
) -> dict[Path, Any]:
    """`f(manifold, x, *trees)` for each call.

    Args:
        broadcasts: Whether `f` takes leading batch axes.
        restacked: Whether the result, or the first of several, goes straight to another such map.
            It is then taken apart in a way that XLA cancels against the next stack.
    """
    groups = collections.defaultdict(list)
    for path, (manifold, *arrays) in calls.items():
        leaves, structure = jax.tree.flatten(arrays)
        groups[*settings_of(manifold), structure, *map(jax.typeof, leaves)].append(path)

    results: dict[Path, Any] = {}
    for paths in groups.values():
        manifold, x, *rest = calls[paths[0]]
        # Elementwise work is no dearer to compile than the stacking itself.
        worthwhile = is_traced((x, rest)) and axes_of(manifold, x.shape)
        most = min(_MOST_LEAVES, _MOST_ENTRIES // max(1, x.size)) if worthwhile else 0
        if min(most, len(paths)) < _FEWEST_LEAVES:
            results |= {path: f(*calls[path]) for path in paths}
            continue
        height = math.ceil(len(paths) / math.ceil(len(paths) / most))
        for start in range(0, len(paths), height):
            chunk = paths[start : start + height]
            members = [calls[path][1:] for path in chunk + chunk[-1:] * (height - len(chunk))]
            stacked = _run(f, manifold, members, broadcasts)
            results |= zip(chunk, _unstack(stacked, height, restacked), strict=False)
    return {path: results[path] for path in calls}


def settings_of(manifold: Manifold) -> tuple[Any, ...]:
    """Equal only for equal manifolds. Their own hash would read every number that they hold."""
    numbers, kind = jax.tree.flatten(manifold)
    return kind, *map(_identity, numbers)


def _identity(number: Any) -> Any:
    if isinstance(number, np.ndarray):  # A manifold hands out a new view each time.
        return number.ctypes.data, number.shape, number.strides, number.dtype
    return number if isinstance(number, int | float) else (id(number),)


def _run(
    f: Callable[..., Any], manifold: Manifold, members: list[tuple[Any, ...]], broadcasts: bool
) -> Any:
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *members)
    # Under vmap, both sides of a branch would run.
    plain = broadcasts and takes_batch(manifold, members[0][0].shape)
    return f(manifold, *stacked) if plain else jax.vmap(lambda *a: f(manifold, *a))(*stacked)


@jax.jit(static_argnums=(1, 2))
def _unstack(stacked: Any, count: int, restacked: bool) -> list[Any]:
    if restacked and not isinstance(stacked, tuple):
        return list(jnp.unstack(stacked))
    if restacked:
        pairs = zip(jnp.unstack(stacked[0]), _unstack(stacked[1:], count, False), strict=True)
        return [(first, *rest) for first, rest in pairs]
    # For a CPU, XLA compiles a slice anew for each offset that it knows. A short loop hides them,
    # and then one kernel serves all.
    places = lax.platform_dependent(
        [np.int32(i) for i in range(count)],
        cpu=lambda starts: lax.fori_loop(0, 2, lambda _, places: [~i for i in places], starts),
        default=lambda starts: starts,
    )
    return [_member(stacked, place) for place in places]


@jax.jit
def _member(stacked: Any, place: Array) -> Any:
    def take(array: Array) -> Array:
        return lax.dynamic_index_in_dim(array, place, 0, False, allow_negative_indices=False)

    return jax.tree.map(take, stacked)

"""Sorting pairs of calls by whether they give the same numbers."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import rgeo

# The peer's call, and then rgeo's.
Pairs = dict[str, tuple[Callable[[], Any], Callable[[], Any]]]
# Loose enough for the epsilons that the peers add, and the float32 in which geoopt holds numbers.
TOLERANCE = 1e-5


def row(title: str, pairs: Pairs) -> list[str]:
    """The names of those that agree, differ, only the peer has, and only rgeo has."""
    kinds: list[list[str]] = [[], [], [], []]
    for name, calls in pairs.items():
        theirs, ours = map(_numbers, calls)
        if theirs is not None and ours is not None:
            same = theirs.shape == ours.shape and np.allclose(theirs, ours, TOLERANCE, TOLERANCE)
            kinds[not same].append(name)
        elif theirs is not None or ours is not None:
            kinds[2 if ours is None else 3].append(name)
    return [title, *map(", ".join, kinds)]


def normal(shape: tuple[int, ...], seed: int, dtype: Any = float) -> np.ndarray:
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if np.dtype(dtype).kind == "c" else real


def sample(m: rgeo.Manifold, shape: tuple[int, ...], dtype: Any = float) -> list[Any]:
    """Two points, two tangent vectors at the first, an array, and an array near that point."""
    x = m.random(jax.random.key(0), shape, dtype)
    u, v, w = (0.15 * m.random_tangent(jax.random.key(seed), x) for seed in (1, 2, 3))
    a = normal(shape, 0, dtype)
    return [np.array(part) for part in (x, m.retract(x, w), u, v, a, x * (1 + 0.01 * a.real))]


def _numbers(call: Callable[[], Any]) -> np.ndarray | None:
    try:
        parts = jax.tree.leaves(call())
    except NotImplementedError:
        return None
    return np.concatenate([np.ravel(p.detach() if hasattr(p, "detach") else p) for p in parts])

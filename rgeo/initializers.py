"""Initialisers that start on a manifold, in the form `(key, shape, dtype)` that layers take.

Haiku's layers pass no key. Give them `lambda *args: init(hk.next_rng_key(), *args)`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from rgeo._numerics.arguments import require_non_negative
from rgeo._statistics.geodesics import wrapped_normal
from rgeo.manifolds._derived import has
from rgeo.manifolds._shapes import dtype_for
from rgeo.manifolds.base import Manifold, Shape, require_manifold

__all__ = ["near_origin", "origin", "projected", "random"]

Initializer = Callable[..., Array]


def random(manifold: Manifold) -> Initializer:
    """Draws from `manifold.random`, which is uniform on a compact manifold.

    Examples:
        >>> init = rgeo.initializers.random(rgeo.Stiefel())
        >>> rgeo.check(init(jax.random.key(0), (5, 2), jnp.float32), rgeo.Stiefel())
    """
    return _initializer(manifold, lambda key, shape, dtype: manifold.random(key, shape, dtype))


def origin(manifold: Manifold) -> Initializer:
    """Starts every point at `manifold.origin`: the identity, for a square matrix."""
    return _initializer(manifold, lambda key, shape, dtype: manifold.origin(shape, dtype))


def near_origin(manifold: Manifold, scale: ArrayLike = 1e-3) -> Initializer:
    """Steps from the origin by normal noise with this deviation, as embeddings usually start."""
    require_non_negative(scale=scale)

    def draw(key: Array, shape: Shape, dtype: DTypeLike) -> Array:
        start = manifold.origin(shape, dtype)
        if has(manifold, "exp", start):
            return wrapped_normal(key, manifold, start, scale)
        return manifold.retract(start, jnp.multiply(scale, manifold.random_tangent(key, start)))

    return _initializer(manifold, draw)


def projected(manifold: Manifold, initializer: Initializer) -> Initializer:
    """Projects what another initialiser draws.

    Examples:
        >>> init = rgeo.initializers.projected(rgeo.Sphere(), jax.nn.initializers.ones)
        >>> init(jax.random.key(0), (4,))
        Array([0.5, 0.5, 0.5, 0.5], dtype=float32)
    """
    return _initializer(manifold, lambda *args: manifold.project(initializer(*args)))


def _initializer(manifold: Manifold, draw: Initializer) -> Initializer:
    require_manifold("An initialiser", manifold)

    def init(
        key: Array, shape: Shape, dtype: DTypeLike | None = None, out_sharding: Any = None
    ) -> Array:
        x = draw(key, shape, dtype_for(manifold, dtype))
        return x if out_sharding is None else jax.sharding.reshard(x, out_sharding)

    return init

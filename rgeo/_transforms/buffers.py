"""Buffers of tangent vectors, which follow their point lazily.

`update` cannot know the next point, because later links change the step. So a buffer is
brought to the current point at the start of the next `update`.
"""

import jax.numpy as jnp
from jax import Array

from rgeo.manifolds.base import Manifold


def remember(manifold: Manifold, x: Array) -> Array | None:
    """What `bring` will need to know of `x`. It is a copy, or donating both would fail."""
    return jnp.copy(x) if manifold.needs_previous_point else None


def bring(manifold: Manifold, x: Array, buffer: Array, previous: Array | None) -> Array:
    """Moves a buffer, in frame coordinates, to `x`."""
    if previous is None:
        return manifold.carry(x, buffer)
    moved = manifold.transport(previous, x, manifold.from_frame(previous, buffer))
    return manifold.to_frame(x, moved)


def no_steps() -> Array:
    return jnp.zeros((), jnp.int32)


def no_squares(manifold: Manifold, x: Array) -> Array:
    """A zero second moment for each point, built from `x` so that it is sharded alike."""
    return jnp.zeros_like(manifold.factor_squares(x, x))

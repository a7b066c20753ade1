"""Buffers of tangent vectors, which follow their point lazily.

`update` cannot know the next point, because later links change the step. So a buffer is
brought to the current point at the start of the next `update`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from rgeo._backend.dtypes import widen
from rgeo._backend.tracers import is_traced
from rgeo._leaves.assignment import curved_name
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds._core.shapes import as_inexact
from rgeo.manifolds.combinators.wrapper import own_transports


def remember(manifold: Manifold, x: Array) -> Array | None:
    """What `transport_buffer` needs of `x`. It is a copy, or donating both would fail."""
    return jnp.copy(x) if own_transports(manifold) else None


def transport_buffer(manifold: Manifold, x: Array, buffer: Array, previous: Array | None) -> Array:
    """Moves a buffer, in frame coordinates, to `x`."""
    if previous is None:
        return manifold.carry(x, buffer)
    moved = manifold.transport(previous, x, manifold.from_frame(previous, buffer))
    return manifold.to_frame(x, moved)


def empty_buffer(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Zeros in `dtype`, or in `x`'s own if only one of the two is complex."""
    fits = dtype is not None and jnp.issubdtype(dtype, jnp.complexfloating) == jnp.iscomplexobj(x)
    return jnp.zeros_like(x, jax.dtypes.canonicalize_dtype(dtype) if fits else None)


def no_steps() -> Array:
    return jnp.zeros((), jnp.int32)


def squares_like(manifold: Manifold, x: Array, value: ArrayLike = 0) -> Array:
    """A second moment for each point."""
    if is_traced(x) or len(x.devices()) > 1:  # It is built from x, so that it is sharded alike.
        return jnp.full_like(manifold._factor_squares(x, x), value)
    like = jax.eval_shape(type(manifold)._factor_squares, manifold, x, x)
    return jnp.full(
        like.shape, value, like.dtype, device=next(iter(x.devices())) if x.committed else None
    )


def per_row(numbers: Array, like: Array) -> Array:
    """Lines up a step count, which is one number or one for each row, with `like`."""
    return numbers.reshape(numbers.shape + (1,) * (like.ndim - numbers.ndim) * numbers.ndim)


def power(decay: ArrayLike, count: Array) -> Array:
    """`decay ** count`, which outside `jit` would be compiled anew for each count."""
    base = widen(as_inexact(decay))
    return base ** count.astype(base.dtype)


def debias(moment: Array, decay: ArrayLike, count: Array) -> Array:
    """Corrects a moving average for having started at 0."""
    return moment / per_row(1 - power(decay, count), moment).astype(moment.real.dtype)


class Moments(NamedTuple):
    """What `Manifold.accumulate` gives. XLA drops the arrays that a rule leaves unused."""

    buffer: Array
    velocity: Array
    gradient: Array
    squares: Array


def blend(
    manifold: Manifold,
    x: Array,
    u: Array,
    buffer: Array,
    previous: Array | None,
    weights: tuple[Any, Any],
    *,
    euclidean: bool = False,
) -> Moments:
    """Brings a buffer to `x`, and mixes `u` into it with the weights of the old and the new.

    `u` is a tangent vector, or with `euclidean` a Euclidean gradient.
    """
    old, new = weights
    if buffer.dtype != x.dtype and not curved_name(manifold):
        buffer, old = buffer * old, 1  # optax decays a buffer in the dtype that it is stored in.
    buffer = buffer.astype(x.dtype)
    if euclidean and previous is None:
        return Moments(*manifold.accumulate(x, u, buffer, old, new))
    u = manifold.gradient(x, u) if euclidean else u
    buffer = old * transport_buffer(manifold, x, buffer, previous) + new * manifold.to_frame(x, u)
    return Moments(buffer, manifold.from_frame(x, buffer), u, manifold._factor_squares(x, u))

"""Sets of points, which lie along the last batch axis, and their weights."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._numerics.arguments import require, require_non_negative
from rgeo._numerics.dtypes import working_dtype
from rgeo.manifolds._shapes import batch_axes, raise_rank
from rgeo.manifolds.base import Manifold, Shape


def set_axis(manifold: Manifold, shape: Shape) -> int:
    """The last batch axis."""
    outside = batch_axes(manifold, shape)
    if not outside or shape[outside[-1]] == 0:
        raise ValueError(
            f"A set of points needs a batch axis with one point or more, but the shape is {shape}."
        )
    return outside[-1]


def checked_weights(manifold: Manifold, points: Array, weights: ArrayLike | None) -> Array:
    """The weights of these points, as an array in their working dtype."""
    manifold.validate(points.shape, points.dtype)
    count, dtype = (
        points.shape[set_axis(manifold, points.shape)],
        jnp.finfo(working_dtype(points.dtype)).dtype,
    )
    weights = jnp.ones(count, dtype) if weights is None else jnp.asarray(weights, dtype)
    if weights.shape[-1:] != (count,):
        raise ValueError(
            f"There are {count} points in a set, so weights must have shape "
            f"(..., {count}), but it has shape {weights.shape}."
        )
    require_non_negative(weights=weights)
    require("The sum of the weights", weights.max(-1), lambda most: most > 0, "above 0")
    return weights


def normalized(weights: Array) -> tuple[Array, Array]:
    """Weights that sum to 1, and which sets had none. Those get equal ones, to keep NaN out."""
    total = weights.sum(-1, keepdims=True)
    is_empty = total == 0
    return jnp.where(
        is_empty, 1 / weights.shape[-1], weights / jnp.where(is_empty, 1, total)
    ), is_empty


def weighted_set(manifold: Manifold, points: Array, weights: Array) -> tuple[Array, Array, int]:
    """Points and weights with the same batch axes, and the set's axis."""
    batch = tuple(points.shape[axis] for axis in batch_axes(manifold, points.shape))
    weights = jnp.broadcast_to(weights, jnp.broadcast_shapes(weights.shape, batch))
    points = raise_rank(manifold, points, points.ndim + weights.ndim - len(batch))
    spread = jnp.expand_dims(weights, manifold._axes(points.shape))
    points = jnp.broadcast_to(points, jnp.broadcast_shapes(points.shape, spread.shape))
    # Padding has no weight, and need not be a point.
    axes, axis = manifold._axes(points.shape), set_axis(manifold, points.shape)
    padding = jnp.expand_dims((weights == 0) & (manifold.residual(points) >= 1 / 2), axes)
    return jnp.where(padding, heaviest(manifold, points, weights, axis), points), weights, axis


def heaviest(manifold: Manifold, points: Array, weights: Array, axis: int) -> Array:
    """Each set's first point of the greatest weight, with the set's axis kept."""
    place = jnp.expand_dims(jnp.argmax(weights, -1, keepdims=True), manifold._axes(points.shape))
    return jnp.take_along_axis(points, place, axis)

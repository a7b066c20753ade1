"""Points that are reached along geodesics."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics.arguments import require_non_negative
from rgeo._numerics.dtypes import widen
from rgeo.manifolds._conventions import as_inexact
from rgeo.manifolds.base import Manifold, Shape


def geodesic(manifold: Manifold, x: ArrayLike, y: ArrayLike, t: ArrayLike) -> Array:
    """The point at time `t` on the shortest geodesic that is at `x` at 0 and at `y` at 1.

    `t` broadcasts against the points' batch axes, and may lie outside [0, 1].

    Example:
        >>> rgeo.geodesic(rgeo.Sphere(), (1, 0), (0, 1), jnp.linspace(0, 1, 7)).shape
        (7, 2)
    """
    x = as_inexact(x)
    return manifold.exp(x, _scale(manifold, manifold.log(widen(x), as_inexact(y)), t))


def wrapped_normal(
    key: Array,
    manifold: Manifold,
    mean: ArrayLike,
    scale: ArrayLike = 1.0,
    shape: Shape | None = None,
) -> Array:
    """Draws `exp(mean, u)`, where `u` is normal and alike in all directions of the metric.

    Draws are differentiable in `mean`, `scale` and the manifold's parameters.

    Args:
        key: A random key.
        manifold: A manifold that has `exp`.
        mean: The points to draw around.
        scale: The standard deviation along each direction: a number, or one per point.
        shape: The whole result's shape, which `mean` is broadcast to.

    Example:
        >>> rgeo.wrapped_normal(jax.random.key(0), rgeo.Sphere(), (1, 0, 0), 0.1, (100, 3)).shape
        (100, 3)
    """
    require_non_negative(scale=scale)
    mean = as_inexact(mean)
    whole = _scale(manifold, mean, scale).shape
    mean = jnp.broadcast_to(mean, whole if shape is None else shape)
    return manifold.exp(mean, _scale(manifold, manifold.random_tangent(key, widen(mean)), scale))


def _scale(manifold: Manifold, u: Array, factors: ArrayLike) -> Array:
    """Multiplies each point's vector by its number."""
    axes, factors = manifold.axes(u.shape), jnp.asarray(factors, u.real.dtype)
    rank = max(u.ndim, factors.ndim + len(axes))
    factors = jnp.expand_dims(lax.broadcast_to_rank(factors, rank - len(axes)), axes)
    return lax.broadcast_to_rank(u, rank) * factors

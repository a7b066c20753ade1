"""Distances between two sets of points."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._numerics.sharding import partitioned
from rgeo.manifolds._shapes import as_inexact, raise_rank
from rgeo.manifolds._weights import set_axis
from rgeo.manifolds.base import Manifold

# Entries in a block of pairs: few enough to stay in a CPU's cache.
_BLOCK = 2**18


def pairwise_dist(
    manifold: Manifold, x: ArrayLike, y: ArrayLike | None = None, *, squared: bool = False
) -> Array:
    """The distance from each of n points to each of m, as an array of shape `(..., n, m)`.

    Each is as accurate as `manifold.dist`. Rows are worked out in blocks, so the memory
    that is needed, with or without a gradient, grows as nm and not as nm times a point's size.

    Args:
        manifold: A manifold that has `dist`.
        x: A set of n points along the last batch axis. Earlier batch axes broadcast.
        y: A set of m points likewise. The default is `x`.
        squared: Whether to give squared distances, which are smooth at equal points.

    Examples:
        >>> rgeo.pairwise_dist(rgeo.Euclidean(ndim=1), [(0, 0), (3, 4)])
        Array([[0., 5.],
               [5., 0.]], dtype=float32)
    """
    x = as_inexact(x)
    y = x if y is None else as_inexact(y)
    return partitioned(lambda *args: _pairwise(*args, squared), manifold, x, y)


@functools.partial(jax.jit, static_argnums=3)
def _pairwise(manifold: Manifold, x: Array, y: Array, squared: bool) -> Array:
    for points in (x, y):
        manifold.validate(points.shape, points.dtype)
        set_axis(manifold, points.shape)
    x, y = (raise_rank(manifold, points, max(x.ndim, y.ndim)) for points in (x, y))
    axis, dist = (
        set_axis(manifold, x.shape),
        manifold.squared_dist if squared else manifold.dist,
    )
    rows = jnp.expand_dims(jnp.moveaxis(x, axis, 0), axis + 1)
    row_size = math.prod(jnp.broadcast_shapes(rows.shape[1:], y.shape))
    distances = lax.map(
        jax.checkpoint(lambda row: dist(row, y)),
        rows,
        batch_size=max(1, _BLOCK // max(1, row_size)),
    )
    return jnp.moveaxis(distances, 0, -2)

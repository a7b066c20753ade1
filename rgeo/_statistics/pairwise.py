"""Distances between two sets of points."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._backend.sharding import partitioned
from rgeo._statistics.checking import require_distances
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds._core.pairs import in_blocks
from rgeo.manifolds._core.shapes import as_inexact, batch_axes, raise_rank, takes_batch
from rgeo.manifolds._core.weights import set_axis
from rgeo.manifolds._data import as_points, measures_any_array
from rgeo.manifolds.combinators.transposed import untransposed


def pairwise_dist(
    manifold: Manifold,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    squared: bool = False,
    exact: bool = True,
) -> Array:
    """The distance from each of n points to each of m.

    The memory that is needed, with or without a gradient, grows as nm and not as nm times a point's
    size. In flat space, on the sphere and in the hyperbolic and stereographic models, it takes one
    matrix product, and then works out again from differences the pairs in which that cancelled.

    Args:
        manifold: A manifold that has `dist`.
        x: A set of n points, of shape `(..., n, *point)`. Earlier batch axes broadcast.
        y: A set of m points, of shape `(..., m, *point)`. The default is `x`.
        squared: Whether to give squared distances, which are smooth at equal points.
        exact: With `False`, close pairs are not worked out again. Their distances may then be off
            by the root of a rounding, relative to the points' size, and more near an edge.

    Returns:
        An array of shape `(..., n, m)`.

    Raises:
        ValueError: If a set has no batch axis or no points, or a point is off the manifold.
            On a sphere, a vector of any length stands for its direction.
        NotImplementedError: If the manifold has no `dist`.

    Examples:
        >>> rgeo.pairwise_dist(rgeo.Euclidean(ndim=1), [(0, 0), (3, 4)])
        Array([[0., 5.],
               [5., 0.]], dtype=float32)
    """
    sets = {"x": as_inexact(x)} | ({} if y is None else {"y": as_inexact(y)})
    require_distances(manifold, **sets)
    points = [measurable(manifold, array) for array in sets.values()]
    return all_pairs(manifold, points[0], points[-1], squared, exact)


def measurable(manifold: Manifold, x: Array) -> Array:
    """`x`, in a form whose distances are right or NaN."""
    return x if measures_any_array(manifold) else as_points(manifold, x)


@functools.partial(jax.jit, static_argnums=(3, 4))
def all_pairs(manifold: Manifold, x: Array, y: Array, squared: bool, exact: bool) -> Array:
    def run(manifold: Manifold, x: Array, y: Array) -> Array:
        manifold, x, y = untransposed(manifold, *two_sets(manifold, x, y)[:2])
        axis = set_axis(manifold, x.shape)
        points_are_last = batch_axes(manifold, x.shape) == list(range(axis + 1))
        if points_are_last and takes_batch(manifold, x.shape):
            wide = jnp.expand_dims(x, axis + 1), jnp.expand_dims(y, axis)
            if set_axis(manifold, wide[0].shape) == axis + 1:
                return (manifold._pair_squares if squared else manifold._pair_dists)(*wide, exact)
        rows = jnp.expand_dims(jnp.moveaxis(x, axis, 0), axis + 1)
        return in_blocks(manifold.squared_dist if squared else manifold.dist, rows, y)

    return partitioned(run, manifold, x, y)


def two_sets(manifold: Manifold, x: Array, y: Array) -> tuple[Array, Array, int]:
    """Both sets at one rank, and the axis that they lie along."""
    for points in (x, y):
        manifold.validate(points.shape, points.dtype)
        set_axis(manifold, points.shape)
    x, y = (raise_rank(manifold, points, max(x.ndim, y.ndim)) for points in (x, y))
    return x, y, set_axis(manifold, x.shape)

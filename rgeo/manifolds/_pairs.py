"""Distances of all pairs. `x` has shape (..., n, 1, point) and `y` (..., 1, m, point)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics.guards import safe_sqrt
from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._operations import LENGTH, POINT, STATIC, SUM
from rgeo.manifolds._packed import Packed
from rgeo.manifolds._shapes import axes_of, batch_axes, takes_batch
from rgeo.manifolds.base import Manifold

DISTANCES = ("dist", "squared_dist")
_NEEDS = ("dist",), ("squared_dist",), ("log",)
# Entries in a block of pairs: few enough to stay in a CPU's cache.
_BLOCK = 2**18


@derived((POINT, POINT, STATIC), LENGTH, power=1, follows=DISTANCES, needs=_NEEDS)
def pair_dists(manifold: Manifold, x: Array, y: Array, exact: bool) -> Array:
    return by_rows(manifold, manifold.dist, x, y)


@derived((POINT, POINT, STATIC), SUM, power=2, follows=DISTANCES, needs=_NEEDS)
def pair_squares(manifold: Manifold, x: Array, y: Array, exact: bool) -> Array:
    return by_rows(manifold, manifold.squared_dist, x, y)


def by_rows(manifold: Manifold, f: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    """`f(x, y)`, in memory of the order of the result."""
    batch = batch_axes(manifold, x.shape)
    if len(batch) < 2 or y.shape[batch[-2]] > 1:
        return f(x, y)
    return in_blocks(f, jnp.moveaxis(x, batch[-2], 0), y.squeeze(batch[-2]))


def in_blocks(f: Callable[[Array, Array], Array], rows: Array, y: Array) -> Array:
    """`f(row, y)` for each row, with the rows' axis second to last. A gradient works each again."""
    size = math.prod(jnp.broadcast_shapes(rows.shape[1:], y.shape))
    found = lax.map(
        jax.checkpoint(lambda row: f(row, y)), rows, batch_size=max(1, _BLOCK // max(1, size))
    )
    return jnp.moveaxis(found, 0, -2)


def _by_factors(packed: Packed, x: Array, y: Array, exact: bool) -> Array | None:
    """The sum of the factors' squares, if each factor is one point."""
    factors = packed._factors(x.shape)
    if not all(takes_batch(m, s) and len(axes_of(m, s)) == len(s) for m, s in factors):
        return None
    first, second = (
        [part.reshape(packed._batch(a.shape) + part.shape[1:]) for part in packed._parts(a)]
        for a in (x, y)
    )
    return sum(
        pair_squares(m, p, q, exact) for (m, _), p, q in zip(factors, first, second, strict=True)
    )  # type: ignore[return-value]


@form(pair_squares, Packed, stands_for=DISTANCES)
def _packed_squares(packed: Packed, x: Array, y: Array, exact: bool) -> Array:
    found = _by_factors(packed, x, y, exact)
    return by_rows(packed, packed.squared_dist, x, y) if found is None else found


@form(pair_dists, Packed, stands_for=DISTANCES)
def _packed_dists(packed: Packed, x: Array, y: Array, exact: bool) -> Array:
    found = _by_factors(packed, x, y, exact)
    return by_rows(packed, packed.dist, x, y) if found is None else safe_sqrt(found)

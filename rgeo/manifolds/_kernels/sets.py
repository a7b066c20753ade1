"""Every point of one set against every one of another: a matrix product, and then a repair.

The product cancels for close pairs, so those are worked out again from their differences.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.flagged import redo
from rgeo._numerics.guards import asin_sqrt, safe_sqrt
from rgeo._numerics.minkowski import space_part
from rgeo._numerics.pairs import MOST_CANCELLED, Grid, Sets, is_worth_a_product
from rgeo._numerics.sums import combine, row_sums
from rgeo.manifolds._conformal import Conformal
from rgeo.manifolds._forms import form
from rgeo.manifolds._gyrospace import Gyrospace, edge_gap
from rgeo.manifolds._kernels.sphere import holds_rows
from rgeo.manifolds._pairs import DISTANCES, by_rows, pair_dists, pair_squares
from rgeo.manifolds._shapes import axes_of, scalar
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.sphere import Sphere
from rgeo.manifolds.stereographic import Stereographic

# From the manifold, sets of shape (batch, n, d) and (batch, m, d), `squared` and `exact`.
_Pairs = Callable[[Any, Array, Array, bool, bool], Array]


def _all_pairs(*classes: type, **when: Any) -> Callable[[_Pairs], _Pairs]:
    """Registers a function as the form of both operations on all pairs."""

    def run(f: _Pairs, squared: bool, manifold: Any, x: Array, y: Array, exact: bool) -> Array:
        rank = x.ndim - len(axes_of(manifold, x.shape))
        grid, width = Grid(x.shape[:rank], y.shape[:rank]), math.prod(x.shape[rank:])
        if jnp.iscomplexobj(x) or not is_worth_a_product(grid.batch, grid.n, grid.m, width):
            return by_rows(manifold, manifold.squared_dist if squared else manifold.dist, x, y)
        rows, columns = lax.collapse(grid.rows(x), 2), lax.collapse(grid.columns(y), 2)
        return grid.restore(f(manifold, rows, columns, squared, exact))

    def register(f: _Pairs) -> _Pairs:
        for operation, squared in ((pair_dists, False), (pair_squares, True)):
            methods = (*DISTANCES, "log", "inner", "norm")
            form(operation, *classes, stands_for=methods, **when)(
                functools.partial(run, f, squared)
            )
        return f

    return register


def _redone(found: Array, unsure: Array, manifold: Any, x: Array, y: Array, squared: bool) -> Array:
    method = type(manifold).squared_dist if squared else type(manifold).dist
    return redo(found, unsure, method, manifold, [x], [y])


def _sure(squares: Array, unsure: Array, exact: bool) -> Array:
    """Squares that are harmless to go on with."""
    return jnp.where(unsure, 0, squares) if exact else jnp.abs(squares)


@_all_pairs(Euclidean, when=lambda flat: flat.ndim > 0)
def _flat(flat: Euclidean, x: Array, y: Array, squared: bool, exact: bool) -> Array:
    squares, unsure = Sets(x, y).squares()
    squares = _sure(squares, unsure, exact)
    result = squares if squared else safe_sqrt(squares)
    return _redone(result, unsure, Euclidean(1), x, y, squared) if exact else result


@_all_pairs(Sphere, when=holds_rows)
def _spherical(sphere: Sphere, x: Array, y: Array, squared: bool, exact: bool) -> Array:
    radius = scalar(sphere.radius, x)
    scales = (
        lax.rsqrt(jnp.maximum(square, radius**2 / 4)) / 2 for square in row_sums(x * x, y * y)
    )
    sine2, unsure = Sets(x, y).squares(*scales)
    unsure |= sine2 > 1 - MOST_CANCELLED / 2
    result = 2 * radius * asin_sqrt(_sure(sine2, unsure, exact))
    result = result**2 if squared else result
    return _redone(result, unsure, sphere, x, y, squared) if exact else result


@_all_pairs(PoincareBall, Lorentz)
def _hyperbolic(space: Any, x: Array, y: Array, squared: bool, exact: bool) -> Array:
    (p, gap_x), (q, gap_y) = in_ball(space, x), in_ball(space, y)
    half2, unsure = Sets(p, q, rounded=isinstance(space, Lorentz)).squares(1 / gap_x, 1 / gap_y)
    if not exact:
        half2 = jnp.abs(half2)
    elif isinstance(space, Lorentz):
        half2 = redo(half2, unsure, lambda m, x, y: m._separation(x, y)[0], space, [x], [y])
    else:
        half2 = redo(half2, unsure, _half_chord_in_ball, (), [x, 1 / gap_x], [y, 1 / gap_y])
    if squared:
        return space._squared_dist(half2, 1 + space._c(x) * half2)
    return space._hyperbolic_dist(half2)


def _half_chord_in_ball(_: Any, x: Array, scale_x: Array, y: Array, scale_y: Array) -> Array:
    return jnp.sum((y - x) ** 2) * scale_x * scale_y


@_all_pairs(Stereographic)
def _any_curvature(space: Stereographic, x: Array, y: Array, squared: bool, exact: bool) -> Array:
    c = space._c(x)
    half2, unsure = Sets(x, y).squares(1 / in_ball(space, x)[1], 1 / in_ball(space, y)[1])
    unsure |= 1 + c * half2 < MOST_CANCELLED
    half2 = _sure(half2, unsure, exact)
    result = space._squared_dist(half2, jnp.maximum(1 + c * half2, epsilon(x)))
    result = result if squared else safe_sqrt(result)
    return _redone(result, unsure, space, x, y, squared) if exact else result


def in_ball(space: Gyrospace, x: Array) -> tuple[Array, Array]:
    """The points in stereographic coordinates, and their gaps 1 - c|x|²."""
    if isinstance(space, Conformal):
        return x, edge_gap(space._square(x))
    assert isinstance(space, Lorentz)
    share = space._radius(x) / (space._time(x) + space._radius(x))
    return space_part(combine((share, x))), 2 * share

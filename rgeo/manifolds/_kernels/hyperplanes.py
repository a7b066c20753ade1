"""Distances to hyperplanes, worked in the ball. Many against many take a matrix product."""

import inspect

import jax.numpy as jnp
from jax import Array

from rgeo._numerics.flagged import redo
from rgeo._numerics.guards import direction, rescaling, safe_rsqrt
from rgeo._numerics.minkowski import space_part
from rgeo._numerics.pairs import Grid, Sets, is_worth_a_product
from rgeo._numerics.sums import ROW, combine, row_sums
from rgeo.manifolds._conformal import Conformal, held_gap
from rgeo.manifolds._forms import form
from rgeo.manifolds._gyrospace import Gyrospace, edge_gap
from rgeo.manifolds._kernels.sets import in_ball
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.stereographic import Stereographic


@form(
    Gyrospace.hyperplane_dist,
    PoincareBall,
    Stereographic,
    Lorentz,
    stands_for=("inner", "norm", "to_frame"),
)
def _hyperplanes(space: Gyrospace, x: Array, point: Array, normal: Array) -> Array:
    grid = Grid(x.shape[:-1], jnp.broadcast_shapes(point.shape, normal.shape)[:-1])
    if not is_worth_a_product(grid.batch, grid.n, grid.m, x.shape[-1]):
        if isinstance(space, Conformal):
            return _hyperplane_in_ball(space, x, point, normal)
        return inspect.unwrap(Gyrospace.hyperplane_dist)(space, x, point, normal)
    x, point, normal = grid.rows(x), grid.columns(point), grid.columns(normal)
    (z, gap_z), (p, gap_p) = in_ball(space, x), in_ball(space, point)
    is_lorentz = isinstance(space, Lorentz)
    normal = space._sharp_frame(point, normal) if isinstance(space, Lorentz) else normal
    unit = direction(normal, ROW)
    sets = Sets(z, p, rounded=is_lorentz)
    offset, lean = row_sums(sets.y * unit, p * unit)
    bend = space._c(x) * lean / gap_p
    # 2 ((z - p)·unit - bend |z - p|²) / gap_z
    slope = unit + combine((2 * bend, sets.y))
    sinh = sets.quadratic(2 / gap_z, -bend, slope, -offset - bend * sets.yy)
    close = _sinh_on_hyperboloid if is_lorentz else _sinh_in_ball
    sinh = redo(sinh, sets.squares()[1], close, space._c(x), [x, gap_z], [point, gap_p, unit, bend])
    return grid.restore(space._from_sinh(sinh))


def _hyperplane_in_ball(ball: Conformal, x: Array, point: Array, normal: Array) -> Array:
    c, step, normal = ball._c(x), x - point, normal * rescaling(normal, ROW)
    terms = x * x, point * point, normal * normal, point * normal, step * normal, step * step
    xx, pp, nn, lean, along, apart = row_sums(*terms)
    height = (along - c * lean / held_gap(c * pp) * apart) * safe_rsqrt(nn)
    return ball._from_sinh(2 * height / edge_gap(c * xx))


def _sinh_in_ball(
    c: Array, x: Array, gap_x: Array, p: Array, gap_p: Array, unit: Array, bend: Array
) -> Array:
    return 2 * jnp.sum((x - p) * (unit - bend * (x - p))) / gap_x


def _sinh_on_hyperboloid(
    c: Array, x: Array, gap_x: Array, p: Array, gap_p: Array, unit: Array, bend: Array
) -> Array:
    """From the space parts' difference, because that of the points in the ball is rounded."""
    x, p = space_part(x), space_part(p)
    rise = c * jnp.sum((x - p) * (x + p)) / (2 / gap_x + 2 / gap_p - 2)
    step = x - p - rise * gap_p / 2 * p
    return jnp.sum(step * (unit - bend * gap_x / 2 * step))

"""Operations at the origin of a space of constant curvature, where each only rescales a row."""

import math

import jax.numpy as jnp
from jax import Array

from rgeo._numerics import ranges, series
from rgeo._numerics.dtypes import epsilon
from rgeo._numerics.guards import asinh_sqrt, measure, safe_sqrt, shrinking
from rgeo._numerics.minkowski import space_dot, space_part, with_time
from rgeo._numerics.sums import combine, row_sums
from rgeo.manifolds._conformal import Conformal
from rgeo.manifolds._forms import form
from rgeo.manifolds._gyrospace import MARGIN, Gyrospace, edge_gap
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.stereographic import Stereographic

_EXP = ("exp", "origin", "project", "inner", "norm", "to_frame")
_DIST = ("dist", "squared_dist", "origin", "project")


@form(Gyrospace.exp_origin, Conformal, stands_for=_EXP)
def _exp_in_ball(ball: Conformal, u: Array) -> Array:
    size = measure(u)
    stretch = ball._tanh_over(ball._c(u) * size.square)
    fit = shrinking(stretch * size.square * stretch, ball._radius(u) * (1 - MARGIN * epsilon(u)))
    return combine((stretch * fit * size.damping, u))


@form(Gyrospace.log_origin, Conformal, stands_for=("log", "origin"))
def _log_in_ball(ball: Conformal, x: Array) -> Array:
    return combine((_stretch(ball, x, *row_sums(x * x)), x))


@form(Gyrospace.dist_origin, PoincareBall, Stereographic, stands_for=_DIST)
def _dist_in_ball(ball: Conformal, x: Array) -> Array:
    (square,) = row_sums(x * x)
    return 2 * safe_sqrt(square) * _stretch(ball, x, square)


def _stretch(ball: Conformal, x: Array, square: Array) -> Array:
    scaled = ball._c(x) * square
    return ball._atanh_over(jnp.where(scaled < 1 / 2, scaled, 1 - edge_gap(scaled)))


@form(Gyrospace.exp_origin, Lorentz, stands_for=_EXP)
def _exp_on_hyperboloid(lorentz: Lorentz, u: Array) -> Array:
    c, radius, size = lorentz._c(u), lorentz._radius(u), measure(space_part(u))
    reach = math.log(ranges.largest_coordinate(u)) - jnp.log(jnp.maximum(radius, 1))
    share = shrinking(size.square, radius * reach)
    stretch = share * series.sinh_over(c * share * size.square * share)
    time = jnp.sqrt(1 / c + stretch * size.square * stretch)
    return with_time(time, combine((stretch * size.damping, u)))


@form(Gyrospace.log_origin, Lorentz, stands_for=("log", "origin", "project"))
def _log_on_hyperboloid(lorentz: Lorentz, x: Array) -> Array:
    stretch = series.asinh_over(lorentz._c(x) * space_dot(x, x))
    return with_time(jnp.zeros_like(stretch), combine((stretch, x)))


@form(Gyrospace.dist_origin, Lorentz, stands_for=_DIST)
def _dist_on_hyperboloid(lorentz: Lorentz, x: Array) -> Array:
    return lorentz._radius(x) * asinh_sqrt(lorentz._c(x) * space_dot(x, x))

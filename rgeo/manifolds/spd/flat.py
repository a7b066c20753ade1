"""The metrics under which positive-definite matrices are flat."""

import math

import jax.numpy as jnp
from jax import Array

from rgeo._numerics import definite, ranges
from rgeo._numerics.linalg import adjoint, cholesky, diagonal, from_diagonal, matmul, symmetric
from rgeo._numerics.matrix_functions import exp_symmetric
from rgeo.manifolds._pullback import Pullback
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.spd.cone import Cone


class _Flat(Pullback, Cone):
    @property
    def _model(self) -> Manifold:
        return Euclidean(ndim=2)

    def from_frame(self, x: Array, coordinates: Array) -> Array:
        return symmetric(super().from_frame(x, coordinates))


class LogEuclidean(_Flat):
    """Arsigny, Fillard, Pennec and Ayache (2007)."""

    metric = "log_euclidean"

    def _chart(self, x: Array) -> Array:
        return definite.log(x)

    def _unchart(self, z: Array) -> Array:
        return exp_symmetric(symmetric(z))


class LogCholesky(_Flat):
    """Lin, "Riemannian Geometry of SPD Matrices via Cholesky Decomposition" (2019)."""

    metric = "log_cholesky"

    def _chart(self, x: Array) -> Array:
        factor = cholesky(x)
        return jnp.tril(factor, -1) + from_diagonal(jnp.log(diagonal(factor).real))

    def _unchart(self, z: Array) -> Array:
        most = math.log(ranges.largest_coordinate(z))
        factor = jnp.tril(z, -1) + from_diagonal(jnp.exp(jnp.clip(diagonal(z).real, -most, most)))
        return matmul(factor, adjoint(factor))

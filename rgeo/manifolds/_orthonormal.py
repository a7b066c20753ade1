"""What the manifolds of orthonormal matrices share. Wide matrices work on their rows."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rgeo._numerics import lapack, polar
from rgeo._numerics.dtypes import epsilon, mixing_dtypes
from rgeo._numerics.guards import cap_entries, keep_if_zero
from rgeo._numerics.linalg import (
    MATRIX,
    adjoint,
    identities,
    identity_like,
    matmul,
    skew,
    symmetric,
)
from rgeo._numerics.matrix_functions import exp_skew, smooth_exp
from rgeo._numerics.sums import Axes, dot
from rgeo.manifolds.base import Manifold, Shape, as_residual


@dataclasses.dataclass(frozen=True, eq=False)
class Orthonormal(Manifold):
    """Orthonormal matrices under the Frobenius inner product."""

    allows_complex: ClassVar[bool] = True

    @property
    def point_axes(self) -> Axes:
        return MATRIX

    def project(self, x: Array) -> Array:
        return polar.polar(x)

    def residual(self, x: Array) -> Array:
        """The largest entry of the Gram matrix minus the identity."""
        return as_residual(
            x, jnp.max(jnp.abs(polar.defect(x)), MATRIX, keepdims=True), self.point_axes
        )

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return identities(shape, dtype)

    def project_tangent(self, x: Array, u: Array) -> Array:
        return tangent_part(x, u)

    def hessian(self, x: Array, egrad: Array, ehvp: Array, u: Array) -> Array:
        return self.gradient(x, ehvp - polar.mix(u, symmetric(polar.gram(x, egrad))))

    def retract(self, x: Array, u: Array) -> Array:
        y = self.project(x + self.project_tangent(x, resolvable(u)))
        return keep_if_zero(u, x, y, MATRIX)

    def exp(self, x: Array, u: Array) -> Array:
        if is_wide(x):
            return adjoint(self.exp(adjoint(x), adjoint(u)))
        y = self._geodesic(*jnp.broadcast_arrays(x, resolvable(u)))
        return keep_if_zero(u, x, polar.polar(y), MATRIX)

    def decay_update(self, x: Array, fraction: Array) -> Array:
        return jnp.zeros_like(x)

    def _geodesic(self, x: Array, u: Array) -> Array:
        return matmul(rotate(x, u), exp_skew(-skew(matmul(adjoint(x), u))))


@jax.custom_jvp
def squared_length_of_log(manifold: Any, x: Array, y: Array) -> Array:
    """The squared distance. Its derivative is that of one geodesic, even where there are several.

    The manifold has a method `_reverse(x, y, u)`, which gives `log(y, x)` along the geodesic `u`.
    """
    u = manifold.log(x, y)
    return manifold.inner(x, u, u)


@squared_length_of_log.defjvp
@mixing_dtypes()
def _first_variation(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    (manifold, x, y), (_, dx, dy) = primals, tangents
    u = manifold.log(x, y)
    pulls = manifold.inner(x, u, dx) + manifold.inner(y, manifold._reverse(x, y, u), dy)
    return manifold.inner(x, u, u), -2 * pulls


def is_wide(x: Array) -> bool:
    return x.shape[-2] < x.shape[-1]


def resolvable(u: Array, size: Array | float = 1) -> Array:
    """Cuts a step whose rounding error would swamp entries of this size and cost `x + u` rank."""
    return cap_entries(u, size / (16 * epsilon(u) * math.sqrt(u.shape[-2] * u.shape[-1])), MATRIX)


def tangent_part(x: Array, u: Array) -> Array:
    # This form turns a square `x` even if that is a little off, so no step makes it a reflection.
    if x.shape[-2] == x.shape[-1]:
        return polar.mix(x, skew(polar.gram(x, u)))
    return u - polar.mix(x, symmetric(polar.gram(x, u)))


@jax.custom_jvp
def rotate(x: Array, u: Array) -> Array:
    """expm(u x* - x u*) x for a tall `x`, worked out in a basis of both arrays' columns."""
    basis, coordinates = lapack.qr(jnp.concatenate([x, u], -1))
    start, velocity = jnp.split(coordinates, 2, -1)
    return matmul(basis, matmul(exp_skew(2 * skew(matmul(velocity, adjoint(start)))), start))


@rotate.defjvp
@mixing_dtypes()
def _rotate_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # That basis has no derivative where u lacks full rank. This form needs none, but
    # loses accuracy on long steps. Edelman, Arias and Smith (1998).
    def smooth(x: Array, u: Array) -> Array:
        spin, speed = skew(matmul(adjoint(x), u)), matmul(adjoint(u), u)
        eye = jnp.broadcast_to(identity_like(spin), spin.shape)
        size = lax.stop_gradient(jnp.sqrt(1 + dot(u, u, MATRIX)))  # Balances the blocks.
        flow = smooth_exp(jnp.block([[spin, -speed / size], [eye * size, spin]]))
        return matmul(jnp.concatenate([x, u / size], -1), flow[..., : x.shape[-1]])

    return rotate(*primals), jax.jvp(smooth, primals, tangents)[1]

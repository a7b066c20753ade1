"""Functions of symmetric or Hermitian matrices, with derivatives at repeated eigenvalues.

Each takes an array `x` of shape `(..., n, n)`, uses only its symmetric (Hermitian) part, and
applies a function to the eigenvalues. The result has that shape too, and `x`'s dtype. First and
second derivatives are exact wherever that function has them. Half precision is computed in float32.
If the last two axes are not square, `ValueError` is raised.

Rounding can push an eigenvalue of a nearly singular matrix to 0 or just below. `sqrtm` and
positive powers count it as 0. `logm` and negative powers count it as one rounding of the largest
eigenvalue, provided that the diagonal is positive. An eigenvalue that is outside the function's
domain by more than that makes its matrix's result not finite.

References:
    Higham, "Functions of Matrices: Theory and Computation" (2008), chapter 3.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._backend.dtypes import epsilon, mixing_dtypes, widen
from rgeo._backend.sharding import layout_of, partitioned
from rgeo._backend.tracers import is_traced
from rgeo._numerics.arguments import require
from rgeo._numerics.eigenvalue_maps import EigenvalueMap, map_eigenvalues
from rgeo._numerics.guards import largest, rescaling
from rgeo._numerics.linalg import MATRIX, diagonal, symmetric
from rgeo._numerics.matrix_functions import Spectrum, graded_spectrum, spectrum
from rgeo.manifolds._core.shapes import as_inexact, require_square

__all__ = ["clip_eigenvalues", "expm", "inv_sqrtm", "logm", "powm", "sqrtm"]


def sqrtm(x: ArrayLike) -> Array:
    """The positive semidefinite square root of positive semidefinite matrices.

    At a singular matrix, the derivative within the null space is infinite, and is given as 0.

    Examples:
        >>> rgeo.linalg.sqrtm([[5, 4], [4, 5]]).round().tolist()
        [[2.0, 1.0], [1.0, 2.0]]
    """
    return _apply(_POWER, _matrices("sqrtm", x), 0.5)


def inv_sqrtm(x: ArrayLike) -> Array:
    """The inverse of the square root, which whitens data whose covariance is `x`.

    For a positive definite `x`, it is the symmetric w for which w x w is the identity.

    Examples:
        >>> rgeo.linalg.inv_sqrtm([[1 / 4, 0], [0, 1 / 16]]).round().tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """
    return _apply(_POWER, _matrices("inv_sqrtm", x), -0.5)


def logm(x: ArrayLike) -> Array:
    """The logarithm, which takes positive definite matrices to the flat space of symmetric ones.

    Examples:
        >>> jax.grad(lambda x: jnp.trace(rgeo.linalg.logm(x)))(2 * jnp.eye(2)).tolist()
        [[0.5, 0.0], [0.0, 0.5]]
    """
    return _apply(_LOG, _matrices("logm", x))


def expm(x: ArrayLike) -> Array:
    """The exponential, which takes symmetric or Hermitian matrices to positive definite ones.

    For a matrix that is not symmetric, use `jax.scipy.linalg.expm`.

    Examples:
        >>> rgeo.linalg.expm(jnp.zeros((2, 2))).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    return _apply(_EXP, _matrices("expm", x))


def powm(x: ArrayLike, p: ArrayLike) -> Array:
    """A real power of positive definite matrices, which is differentiable in the exponent too.

    `x` may be singular if `p` is above 0, and have negative eigenvalues if `p` is a whole number.

    Args:
        p: The exponent: a number, or an array that broadcasts against the batch axes.

    Raises:
        ValueError: If `p` is not finite, or does not broadcast.

    Examples:
        >>> rgeo.linalg.powm([[5, 4], [4, 5]], 1.5).round().tolist()
        [[14.0, 13.0], [13.0, 14.0]]
    """
    require("p", p, lambda _: True, "a finite real number")
    return _apply(_POWER, _matrices("powm", x), jnp.asarray(p))


def clip_eigenvalues(
    x: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None
) -> Array:
    """The nearest matrix whose eigenvalues lie between two bounds: an SPD network's rectifier.

    It keeps the eigenvectors of `x`, and is differentiable in the bounds too. An eigenvalue that
    equals a bound counts as inside.

    Args:
        min: The lower bound, or `None`: a number, or an array that broadcasts against the batch.
        max: The upper bound likewise.

    Raises:
        ValueError: If `min` is above `max`.

    Examples:
        >>> rgeo.linalg.clip_eigenvalues([[1, 3], [3, 1]], min=0).round().tolist()
        [[2.0, 2.0], [2.0, 2.0]]

    References:
        Huang and Van Gool, "A Riemannian Network for SPD Matrix Learning" (2017).
    """
    low, high = -jnp.inf if min is None else min, jnp.inf if max is None else max
    if not is_traced((low, high)) and not np.all(np.less_equal(low, high)):
        raise ValueError(f"min must be a number that is at most max, but they are {min} and {max}.")
    return _apply(_CLIP, _matrices("clip_eigenvalues", x), jnp.asarray(low), jnp.asarray(high))


def _matrices(name: str, x: ArrayLike) -> Array:
    x = as_inexact(x)
    require_square(name, x.shape)
    return x


@jax.jit(static_argnums=0)
@mixing_dtypes()
def _apply(f: EigenvalueMap, x: Array, *numbers: Array) -> Array:
    try:
        batch = jnp.broadcast_shapes(x.shape[:-2], *(number.shape for number in numbers))
    except ValueError:
        raise ValueError(
            f"Matrices of shape {x.shape} take one number, or one for each matrix, but the shapes "
            f"given are {[number.shape for number in numbers]}."
        ) from None

    def run(given: Array, *numbers: Array) -> Array:
        x = symmetric(widen(given))
        if f is _POWER:
            unit = _unit(x)
            x /= unit
        known = spectrum(x) if f is _EXP else graded_spectrum(x)
        x, values, vectors = (
            jnp.broadcast_to(a, batch + a.shape[given.ndim - 2 :]) for a in (x, *known)
        )
        parameters = [
            jnp.broadcast_to(number.astype(values.dtype), batch)[..., None, None]
            for number in numbers
        ]
        if f is _LOG or f is _POWER:
            values = _undo_rounding(x, values, f is _POWER and parameters[0][..., 0] > 0)
        found = map_eigenvalues(f, x, Spectrum(values, vectors), *parameters)
        if f is _POWER:
            found *= lax.broadcast_to_rank(unit, found.ndim) ** parameters[0]
        return symmetric(found).astype(given.dtype)

    layout = (None,) * (len(batch) + 2 - x.ndim) + layout_of(x)
    return partitioned(run, x, *numbers, layout=layout)


def _unit(x: Array) -> Array:
    """The size of a matrix that is so large or small that a power's derivatives would overflow."""
    sizes = jnp.abs(diagonal(lax.stop_gradient(x)))[..., None]
    least = sizes.min(-2, keepdims=True, initial=jnp.inf)
    middle = jnp.sqrt(least) * jnp.sqrt(largest(sizes, MATRIX))
    is_usual = (middle > epsilon(x)) & (middle < 1 / epsilon(x))
    return jnp.where(is_usual, 1, 1 / rescaling(middle, ()))


def _undo_rounding(x: Array, values: Array, allows_zero: ArrayLike) -> Array:
    rounding = epsilon(x) * largest(values, (-1,))
    lost = (values <= 0) & (values >= -(8 + x.shape[-1]) * rounding)
    may_be_definite = jnp.all(diagonal(x).real > 0, -1, keepdims=True)
    is_rounding = lost & (allows_zero | may_be_definite)
    return jnp.where(is_rounding, jnp.where(allows_zero, 0, rounding), values)


def _exp_slope(a: Array, b: Array) -> Array:
    gap = jnp.abs(a - b)
    return jnp.exp(jnp.maximum(a, b)) * jnp.where(gap == 0, 1, -jnp.expm1(-gap) / gap)


def _log_slope(a: Array, b: Array) -> Array:
    gap, low = jnp.abs(a - b), jnp.minimum(a, b)
    return jnp.where(low < 0, jnp.nan, jnp.where(gap == 0, 1 / low, jnp.log1p(gap / low) / gap))


def _power_slope(a: Array, b: Array, p: Array) -> Array:
    first = jnp.abs(a) > jnp.abs(b)
    large, small = jnp.where(first, a, b), jnp.where(first, b, a)
    alike = -(large**p) * jnp.expm1(-p * jnp.log1p((large - small) / small))
    rise = jnp.where(jnp.sign(a) == jnp.sign(b), alike, large**p - small**p)
    return jnp.where(a == b, p * _finite_power(a, p - 1), rise / (large - small))


def _finite_power(a: Array, p: Array) -> Array:
    return jnp.where((a == 0) & (p < 0), 0, a**p)


def _clip(a: Array, low: Array, high: Array) -> Array:
    return jnp.where(a < low, low, jnp.where(a > high, high, a))


def _clip_slope(a: Array, b: Array, low: Array, high: Array) -> Array:
    rise = _clip(a, low, high) - _clip(b, low, high)
    return jnp.where(a == b, (low <= a) & (a <= high), rise / (a - b))


_EXP = EigenvalueMap(jnp.exp, _exp_slope, jnp.exp, jnp.ones_like)
_LOG = EigenvalueMap(jnp.log, _log_slope, lambda a: -1 / a**2, jnp.abs)
_POWER = EigenvalueMap(
    jnp.power,
    _power_slope,
    lambda a, p: p * (p - 1) * _finite_power(a, p - 2),
    lambda a, p: jnp.abs(a) / jnp.maximum(1, jnp.abs(p)),
)
# Its slopes are exact on each straight piece, so their differences never cancel.
_CLIP = EigenvalueMap(_clip, _clip_slope, lambda a, *_: 0 * a, lambda a, *_: 0 * a)

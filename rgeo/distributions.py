"""Distributions on manifolds, for latent variables and likelihoods.

Densities are against the manifold's own volume, which on a sphere is its surface area. Draws of the
wrapped normal come from `rgeo.wrapped_normal`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._backend.dtypes import common_dtype, epsilon, widen, working_dtype
from rgeo._backend.sharding import layout_of, partitioned
from rgeo._backend.sums import ROW, combine, row_sums
from rgeo._backend.tracers import is_traced
from rgeo._numerics.arguments import require_non_negative, require_positive
from rgeo._numerics.bessel import log_scaled_bessel
from rgeo._numerics.fisher_angle import angle_quantile
from rgeo._numerics.guards import rescaling
from rgeo._statistics.checking import checked_points, require_points
from rgeo._statistics.geodesics import line_up
from rgeo.manifolds._core.manifold import LARGEST_DRIFT, Manifold, Shape, require_manifold
from rgeo.manifolds._core.shapes import as_inexact, raise_rank
from rgeo.manifolds._wrapped_density import log_density
from rgeo.manifolds.sphere import Sphere

__all__ = ["von_mises_fisher", "von_mises_fisher_log_prob", "wrapped_normal_log_prob"]

# A draw jumps where the mean's first entry crosses this. Its law is the same on both sides.
_SEAM = -0.618


def wrapped_normal_log_prob(
    manifold: Manifold, mean: ArrayLike, scale: ArrayLike, x: ArrayLike
) -> Array:
    """The log density of what `rgeo.wrapped_normal` draws.

    On a sphere it sums over the geodesics that go round any number of times. Those crowd together
    at the antipode and at the mean, so the density grows without bound towards both. At the mean
    itself only the shortest counts. A scale above 35 times the sphere's radius may give NaN. The
    references are those of [`wrapped_normal`][rgeo.wrapped_normal].

    Args:
        manifold: `Euclidean`, `Positive`, `Sphere`, `PoincareBall`, `Lorentz` or `Stereographic`,
            or a product or other wrapper of those.
        mean: The points that are drawn around, of shape `(..., *point)`.
        scale: The standard deviation along each direction: a number, or one for each point.
        x: The points to evaluate it at, of shape `(..., *point)`. All three broadcast.

    Returns:
        One number for each point, of shape `(...)`, in float32 or wider.

    Raises:
        ValueError: If `scale` is not above 0, or a point is off the manifold.
        NotImplementedError: On any other manifold.

    Examples:
        >>> log_prob = rgeo.distributions.wrapped_normal_log_prob
        >>> round(float(log_prob(rgeo.PoincareBall(), (0, 0), 1.0, (0.5, 0))), 3)
        -2.635
    """
    require_manifold("wrapped_normal_log_prob", manifold)
    require_positive(scale=scale)
    mean, x = checked_points(manifold, mean=mean, x=x)
    mean = raise_rank(manifold, mean.astype(common_dtype(mean, x)), max(mean.ndim, x.ndim))
    mean, scale = line_up(manifold, mean, scale)
    return log_density(manifold, mean, x, scale, 1.0)


def von_mises_fisher(
    key: Array, mean: ArrayLike, concentration: ArrayLike, shape: Shape | None = None
) -> Array:
    """Draws unit vectors x whose density is proportional to exp(concentration · mean·x).

    For a fixed key, draws are differentiable in `mean` and `concentration`, so the gradient of an
    average over them is unbiased.

    Args:
        key: A random key.
        mean: The mean directions, of shape `(..., d)` with d ≥ 2. They are scaled to unit length.
        concentration: A number that is 0 or more, or one for each point. 0 is uniform.
        shape: The whole result's shape, which ends in d. The default is one draw for each mean
            and concentration.

    Returns:
        Unit vectors in `mean`'s dtype.

    Raises:
        ValueError: If `concentration` is negative, a mean is 0, or the shapes do not broadcast to
            `shape`.

    Examples:
        >>> x = rgeo.distributions.von_mises_fisher(jax.random.key(0), (0, 0, 1), 1e3, (100, 3))
        >>> x.shape, bool(x[:, 2].min() > 0.98)
        ((100, 3), True)

    References:
        Figurnov, Mohamed and Mnih, "Implicit Reparameterization Gradients" (2018).
    """
    mean, concentration = _checked(mean, concentration)
    needed = jnp.broadcast_shapes(mean.shape, (*concentration.shape, 1))
    shape = needed if shape is None else (shape,) if isinstance(shape, int) else tuple(shape)
    pairs = zip(needed[::-1], shape[::-1], strict=False)
    if len(shape) < len(needed) or not all(n in (1, m) for n, m in pairs):
        raise ValueError(
            f"shape is the whole result's, such as {(100, *needed)} for 100 draws of each, but it "
            f"is {shape}."
        )
    return _draw(key, mean, concentration, shape)


def von_mises_fisher_log_prob(mean: ArrayLike, concentration: ArrayLike, x: ArrayLike) -> Array:
    """The log density of what `von_mises_fisher` draws.

    Args:
        mean: The mean directions, of shape `(..., d)` with d ≥ 2. They are scaled to unit length.
        concentration: A number that is 0 or more, or one for each point. 0 is uniform.
        x: Unit vectors, of shape `(..., d)`. All three broadcast.

    Returns:
        One number for each point, of shape `(...)`, in float32 or wider.

    Raises:
        ValueError: If `concentration` is negative, a mean is 0, `x` is not of unit length, or the
            two differ in dimension.

    Examples:
        >>> log_prob = rgeo.distributions.von_mises_fisher_log_prob((0, 0, 1), 0.0, (1, 0, 0))
        >>> round(float(4 * jnp.pi * jnp.exp(log_prob)), 4)
        1.0

    References:
        Mardia and Jupp, "Directional Statistics" (2000), section 9.3.
    """
    (mean, concentration), x = _checked(mean, concentration), as_inexact(x)
    if x.shape[-1:] != mean.shape[-1:]:
        raise ValueError(
            f"mean and x need last axes of one size, but have shapes {mean.shape} and {x.shape}."
        )
    require_points(Sphere(), x=x)
    return _log_prob(mean, concentration, x)


def _checked(mean: ArrayLike, concentration: ArrayLike) -> tuple[Array, Array]:
    require_non_negative(concentration=concentration)
    mean = as_inexact(mean)
    if mean.ndim < 1 or mean.shape[-1] < 2 or jnp.iscomplexobj(mean):
        raise ValueError(
            "mean must be real, with a last axis of size 2 or more, but it is "
            f"{mean.dtype} of shape {mean.shape}."
        )
    if not is_traced(mean) and not np.all(np.any(np.asarray(mean) != 0, -1)):
        raise ValueError(
            "A mean of 0 has no direction. For the uniform distribution, give any other vector "
            "and a concentration of 0."
        )
    concentration = as_inexact(concentration)
    return mean, jnp.where(concentration < 0, jnp.nan, concentration)


def _unit(u: Array) -> Array:
    u = u * rescaling(u, ROW)
    return combine((lax.rsqrt(*row_sums(u * u)), u))


@jax.jit(static_argnums=3)
def _draw(key: Array, given: Array, concentration: Array, shape: Shape) -> Array:
    mean = lax.broadcast_to_rank(widen(given), len(shape))
    kappa = lax.broadcast_to_rank(concentration.astype(mean.dtype), len(shape) - 1)
    angle_key, direction_key = jax.random.split(key)
    share = jax.random.uniform(angle_key, shape[:-1], mean.dtype) + epsilon(mean) / 2  # Never 0.
    cosine, sine = (a[..., None] for a in angle_quantile(shape[-1] - 2, kappa, share))
    noise = jax.random.normal(direction_key, shape, mean.dtype)
    layout = layout_of(mean, sine)
    return partitioned(_turned, mean, noise, cosine, sine, layout=layout).astype(given.dtype)


def _turned(mean: Array, noise: Array, cosine: Array, sine: Array) -> Array:
    """Turns the mean along a direction that is drawn at the nearer pole and transported to it."""
    pole = lax.broadcast_to_rank(jnp.eye(1, mean.shape[-1], dtype=mean.dtype)[0], mean.ndim)
    mean, noise = _unit(mean), noise * (1 - pole)
    square, along = row_sums(noise * noise, noise * mean)
    sign = jnp.where(mean[..., :1] > _SEAM, 1.0, -1.0)
    sideways = sine * lax.rsqrt(square)
    turn = sideways * along / (1 + sign * mean[..., :1])
    return combine((sideways, noise), (cosine - turn, mean), (-turn * sign, pole))


@jax.jit
def _log_prob(mean: Array, concentration: Array, x: Array) -> Array:
    dtype, size = working_dtype(common_dtype(mean, x)), x.shape[-1]
    rank = max(mean.ndim, x.ndim, concentration.ndim + 1)
    mean, x = (lax.broadcast_to_rank(a.astype(dtype), rank) for a in (mean, x))
    kappa = lax.broadcast_to_rank(concentration.astype(dtype), rank - 1)
    peak = -log_scaled_bessel(size / 2 - 1, kappa) - size / 2 * math.log(2 * math.pi)
    return peak - kappa * partitioned(_versine, mean, x, layout=layout_of(x, mean)[:-1])


def _versine(mean: Array, x: Array) -> Array:
    """1 - mean·x as half the squared chord, which keeps its digits for close points."""
    inverse = lax.rsqrt(*row_sums(x * x))
    x = combine((jnp.where(jnp.abs(1 / inverse - 1) < LARGEST_DRIFT, inverse, jnp.nan), x))
    return row_sums((x - _unit(mean)) ** 2)[0][..., 0] / 2

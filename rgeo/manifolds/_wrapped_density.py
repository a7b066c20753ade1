"""The density of a normal tangent vector's end, on spaces of constant curvature."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._backend.dtypes import epsilon
from rgeo._numerics import series
from rgeo._numerics.guards import safe_sqrt
from rgeo.manifolds._core.calling import with_conventions
from rgeo.manifolds._core.manifold import Manifold, lacks, overrides
from rgeo.manifolds._core.operations import POINT, SCALAR, SUM, WEIGHT, Operation
from rgeo.manifolds._core.shapes import scalar
from rgeo.manifolds.combinators.scaled import Scaled
from rgeo.manifolds.combinators.wrapper import Wrapper, forward
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.hyperbolic.lorentz import Lorentz
from rgeo.manifolds.hyperbolic.poincare_ball import PoincareBall
from rgeo.manifolds.hyperbolic.stereographic import Stereographic
from rgeo.manifolds.positive import Positive
from rgeo.manifolds.sphere import Sphere

_DENSITY = Operation("wrapped_normal_log_prob", (POINT, POINT, WEIGHT, SCALAR), SUM)
_KNOWN = Euclidean, Positive, Sphere, PoincareBall, Lorentz, Stereographic
# How many turns round a sphere are summed in each direction: the fewest of these that will do.
_TURNS = 3, 12, 96


def _log_density(manifold: Manifold, mean: Array, x: Array, scale: Array, unit: Array) -> Array:
    """With the manifold's distances multiplied by `unit`."""
    base = next((cls for cls in (*_KNOWN, Wrapper) if isinstance(manifold, cls)), None)
    if base is None or overrides(manifold, base, ("inner", "exp")):
        advice = "It needs flat space, a sphere, a hyperbolic model, or a product of those."
        raise lacks(manifold, _DENSITY.name, advice)
    if isinstance(manifold, Wrapper):
        unit = unit * scalar(manifold.scale, unit) if isinstance(manifold, Scaled) else unit
        return forward(manifold, _DENSITY, log_density, (mean, x, scale, unit))

    size, axes = _dimension(manifold, x), manifold._axes(x.shape)
    square, own_scale = manifold.squared_dist(mean, x), scale.squeeze(axes) / unit
    flat = -square / own_scale / own_scale / 2
    flat -= size * (jnp.log(scale.squeeze(axes)) + math.log(2 * math.pi) / 2)
    if isinstance(manifold, PoincareBall | Lorentz):
        return flat - (size - 1) * jnp.log(series.sinh_over(manifold._c(x) * square))
    if isinstance(manifold, Sphere):
        curvature = scalar(manifold.radius, x) ** -2
    elif isinstance(manifold, Stereographic):
        curvature = scalar(manifold.k, x)
    else:
        return flat
    angle2, is_round = curvature * square, curvature > 0
    spread = jnp.where(
        is_round,
        jnp.abs(series.sin_over(jnp.where(is_round, angle2, 0))),
        series.sinh_over(jnp.where(is_round, 0, -angle2)),
    )
    longer = _longer_ways(size - 1, angle2, curvature * own_scale**2)
    return flat - (size - 1) * jnp.log(spread) + longer


log_density = with_conventions(_DENSITY, _log_density)


def _dimension(manifold: Manifold, x: Array) -> int:
    if isinstance(manifold, Sphere) and manifold.subspace is not None:
        return jnp.shape(manifold.subspace)[-1] - 1
    entries = math.prod(x.shape[axis] for axis in manifold._axes(x.shape))
    return entries * (1 + jnp.iscomplexobj(x)) - isinstance(manifold, Sphere | Lorentz)


def _longer_ways(power: int, angle2: Array, variance: Array) -> Array:
    """What the geodesics that pass the antipode add to the log density, on the unit sphere.

    They all meet again at the mean, where their density is infinite. That point leaves them out.
    """
    counts = (variance > epsilon(variance) ** 2) & ((angle2 > 0) | (power == 0))
    angle = safe_sqrt(jnp.where(counts, angle2, 1))
    # The terms fall off at least as a normal density of this variance does.
    limits = [(n**2 - 2) * math.pi**2 / (-2 * math.log(epsilon(angle))) for n in _TURNS]
    variance = jnp.where(variance > epsilon(variance) ** 2, variance, 1 / 4)
    widest = jnp.max(variance, initial=0, where=variance <= limits[-1])
    ways = [jax.checkpoint(functools.partial(_sum_turns, power, n)) for n in _TURNS]
    found = lax.switch(sum(widest > limit for limit in limits[:-1]), ways, angle, variance)
    return jnp.where(variance > limits[-1], jnp.nan, jnp.where(counts, found, 0))


def _sum_turns(power: int, count: int, angle: Array, variance: Array) -> Array:
    """Over the lengths 2πn ± angle that are nearest to the likeliest one, and the angle itself."""
    signed = jnp.stack([angle, -angle])[:, None]
    variance = lax.broadcast_to_rank(variance, signed.ndim)
    middle = lax.stop_gradient(jnp.sqrt(power * variance) - signed) / (2 * math.pi)
    steps = lax.broadcasted_iota(angle.dtype, (1, count) + (1,) * angle.ndim, 1)
    turns = 2 * math.pi * (jnp.maximum(1, jnp.round(middle - (count - 1) / 2)) + steps)
    logs = -turns * (turns / 2 + signed) / variance
    if power:
        logs += power * jnp.log((turns + signed) / jnp.abs(signed))
    return jax.nn.softplus(jax.nn.logsumexp(logs, (0, 1)))

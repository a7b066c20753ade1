"""Quantiles of the angle θ between a von Mises–Fisher draw and its mean.

The density is exp(κ cos θ) sin^m θ, where m is the dimension less 2. It is integrated in
t = tan(θ / 4), which makes the sines rational, over the window where it is not negligible. Newton's
method then inverts the tail's mass. Unlike rejection, that gives a smooth function of κ.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rgeo._backend.dtypes import epsilon
from rgeo._backend.loops import repeat


class _Effort(NamedTuple):
    """`deviations` is the window's half-width, in those of a normal law with heavier tails."""

    deviations: float
    nodes: int
    newton_steps: int


def _effort(like: Array) -> _Effort:
    return _Effort(11, 40, 6) if epsilon(like) < 1e-10 else _Effort(7, 16, 4)


class _Window(NamedTuple):
    """Values of t, as constants."""

    low: Array
    mode: Array
    high: Array


def angle_quantile(m: int, kappa: Array, share: Array) -> tuple[Array, Array]:
    """cos θ and sin θ, where this share of the draws has a smaller angle. Ranks are equal."""
    t = _quantile(m, kappa, share)
    sine, cosine = _half_angle(t)
    return 1 - 2 * sine**2, 2 * sine * cosine


def _half_angle(t: Array) -> tuple[Array, Array]:
    inverse = 1 / (1 + t * t)
    return 2 * t * inverse, (1 - t) * (1 + t) * inverse


def _window(m: int, kappa: Array) -> _Window:
    kappa = lax.stop_gradient(kappa)
    sine = jnp.sqrt(m / (2 * kappa + m + jnp.hypot(2 * kappa, m))) if m else jnp.zeros_like(kappa)
    # In sin(θ / 2), the log density's second derivative is nowhere above -(4κ + 5.9m).
    width = _effort(kappa).deviations * lax.rsqrt(4 * kappa + 5.9 * m)
    sines = jnp.maximum(sine - width, 0), sine, jnp.minimum(sine + width, 1)
    return _Window(*(s / (1 + jnp.sqrt(1 - s * s)) for s in sines))


def _density(m: int, kappa: Array, mode: Array, t: Array) -> Array:
    """Up to a factor that makes it about 1 at the mode."""
    (sine, cosine), (top_sine, top_cosine) = _half_angle(t), _half_angle(mode)
    exponent = -2 * kappa * (sine - top_sine) * (sine + top_sine)
    if m:
        exponent += m * jnp.log(sine * cosine / (top_sine * top_cosine))
    return jnp.exp(exponent) / (1 + t * t)


def _mass(m: int, kappa: Array, mode: Array, end: Array, span: Array) -> Array:
    """The integral from `end` to `end + span`."""
    rule = np.polynomial.legendre.leggauss(_effort(kappa).nodes)
    nodes, weights = (jnp.asarray(a, span.dtype) for a in rule)

    # XLA vectorises one node at a time, which it does not do for a sum over them.
    def add(i: Array, total: Array) -> Array:
        return total + weights[i] * _density(m, kappa, mode, end + span * (nodes[i] + 1) / 2)

    return span * repeat(len(nodes), add, jnp.zeros_like(span)) / 2


def _halves(m: int, kappa: Array, window: _Window) -> Array:
    """The masses on the two sides of the mode, stacked. The second is negative."""
    ends, mode = jnp.stack([window.low, window.high]), window.mode[None]
    return _mass(m, kappa[None], mode, ends, mode - ends)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantile(m: int, kappa: Array, share: Array) -> Array:
    window = _window(m, kappa)
    below, above = _halves(m, kappa, window)
    is_low = share * (below - above) < below
    end, half = jnp.where(is_low, window.low, window.high), jnp.where(is_low, below, above)
    tail, whole = jnp.where(is_low, share, share - 1) * (below - above), window.mode - end

    # The start is about right for a normal law.
    slope = math.sqrt(2 / math.pi)
    deviations = jnp.sqrt(slope**2 - 2 * jnp.log(tail / half)) - slope
    start = whole * jnp.exp(-deviations * slope * half / whole)

    def improve(_: Array, span: Array) -> Array:
        # In logarithms, since a tail at an end of the range is a power of its span.
        mass = _mass(m, kappa, window.mode, end, span)
        power = span * _density(m, kappa, window.mode, end + span) / mass
        return span * jnp.exp(jnp.log(tail / mass) / power)

    return end + repeat(_effort(kappa).newton_steps, improve, start)


@_quantile.defjvp
def _quantile_jvp(m: int, primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> Any:
    """The quantile moves so that its tail keeps its share of the mass."""
    (kappa, _), t = primals, _quantile(m, *primals)
    window, one = _window(m, kappa), jnp.ones_like(kappa)
    end = jnp.where(t < window.mode, window.low, window.high)
    halves, growth = jax.jvp(lambda k: _halves(m, k, window), (kappa,), (one,))
    tail, gain = jax.jvp(lambda k: _mass(m, k, window.mode, end, t - end), (kappa,), (one,))
    excess = gain - tail * (growth[0] - growth[1]) / (halves[0] - halves[1])
    return t, -excess / _density(m, kappa, window.mode, t) * tangents[0]

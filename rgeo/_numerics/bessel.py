"""The modified Bessel function of the first kind, in a form that never overflows."""

import functools
import math

import jax.numpy as jnp
from jax import Array
from numpy.polynomial import Polynomial

from rgeo._backend.dtypes import epsilon


def log_scaled_bessel(order: float, z: Array) -> Array:
    """log(I(z) exp(-z) / z^order), for any z from 0 on.

    Debye's expansion holds for all z at once if the order is high. A low order is reached from a
    high one by the recurrence, which is stable downwards.
    """
    least, terms = (24, 12) if epsilon(z) < 1e-10 else (8, 5)
    steps = max(0, math.ceil(least - order))
    high = order + steps
    radius, series = jnp.hypot(high, z), _debye(high, terms)
    cosine = high / radius
    factor = _at(series, cosine)
    # Of I / z^order: the value at the next order over that at this one, times the radius.
    ratio = 1 / (1 + cosine) - (1 / 2 + cosine * _at(series.deriv(), cosine) / factor) / radius
    for step in range(steps):
        ratio = 1 / (2 * (high - step) / radius + (z / radius) ** 2 * ratio)
        factor = factor / (ratio * (1 + cosine))
    power = order * jnp.log(high + radius) + jnp.log(2 * math.pi * radius) / 2
    return high**2 / (radius + z) - power + jnp.log(factor)


@functools.cache
def _debye(order: float, terms: int) -> Polynomial:
    """The sum of Debye's polynomials over powers of the order (DLMF 10.41.9)."""
    p, term, total = Polynomial([0, 1]), Polynomial([1]), Polynomial([1])
    for _ in range(terms):
        term = (p**2 * (1 - p**2) * term.deriv() / 2 + ((1 - 5 * p**2) * term).integ() / 8) / order
        total = total + term
    return total


def _at(polynomial: Polynomial, p: Array) -> Array:
    coefficients = reversed(polynomial.coef.tolist())
    return functools.reduce(lambda total, c: total * p + c, coefficients, jnp.zeros_like(p))

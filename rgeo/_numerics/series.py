"""Even functions of a length t, written in z = t², so that they are smooth at 0.

Near 0 each is its Taylor series, long enough for float64 values and derivatives.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_NEAR_ZERO = 1 / 64


class _Even(NamedTuple):
    closed_form: Callable[[Array], Array]
    coefficient: Callable[[int], float]

    def __call__(self, z: Array) -> Array:
        near = z < _NEAR_ZERO
        # Each branch gets a harmless input where it is unused, or its NaN would reach
        # the gradient.
        small, large = jnp.where(near, z, 0), jnp.where(near, _NEAR_ZERO, z)
        series = jnp.zeros_like(z)
        for n in reversed(range(11 if z.dtype.itemsize > 4 else 6)):
            series = series * small + self.coefficient(n)
        return jnp.where(near, series, self.closed_form(jnp.sqrt(large)))


def _tanh_coefficient(n: int) -> float:
    """From tanh' = 1 - tanh²."""
    terms = [1.0]
    for k in range(1, n + 1):
        terms.append(-sum(terms[i] * terms[k - 1 - i] for i in range(k)) / (2 * k + 1))
    return terms[n]


def _asinh_coefficient(n: int) -> float:
    return math.comb(2 * n, n) / (-4) ** n / (2 * n + 1)


def _circular(hyperbolic: _Even, closed_form: Callable[[Array], Array]) -> _Even:
    """The same function at -z."""
    return _Even(closed_form, lambda n: (-1) ** n * hyperbolic.coefficient(n))


def either_sign(hyperbolic: _Even, circular: _Even, z: Array) -> Array:
    """A hyperbolic function, continued below 0 by its circular twin."""
    above = z >= 0
    return jnp.where(above, hyperbolic(jnp.where(above, z, 0)), circular(jnp.where(above, 0, -z)))


cosh = _Even(jnp.cosh, lambda n: 1 / math.factorial(2 * n))
sinh_over = _Even(lambda t: jnp.sinh(t) / t, lambda n: 1 / math.factorial(2 * n + 1))
tanh_over = _Even(lambda t: jnp.tanh(t) / t, _tanh_coefficient)
asinh_over = _Even(lambda t: jnp.arcsinh(t) / t, _asinh_coefficient)
atan_over = _Even(lambda t: jnp.arctan(t) / t, lambda n: (-1) ** n / (2 * n + 1))
cos = _circular(cosh, jnp.cos)
sin_over = _circular(sinh_over, lambda t: jnp.sin(t) / t)
tan_over = _circular(tanh_over, lambda t: jnp.tan(t) / t)
asin_over = _circular(asinh_over, lambda t: jnp.arcsin(t) / t)

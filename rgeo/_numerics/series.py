"""Even functions of a length t, written in z = t², so that they are smooth at 0.

Near 0 each is its Taylor series, long enough for float64 values and derivatives.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

_NEAR_ZERO = 1 / 64
_TERMS = 11


def _even(
    closed_form: Callable[[Array], Array], coefficient: Callable[[int], float]
) -> Callable[[Array], Array]:
    coefficients = [coefficient(n) for n in range(_TERMS)]

    def function(z: Array) -> Array:
        near = z < _NEAR_ZERO
        # Each branch gets a harmless input where it is unused, or its NaN would reach
        # the gradient.
        small, large = jnp.where(near, z, 0), jnp.where(near, _NEAR_ZERO, z)
        series = jnp.zeros_like(z)
        for term in reversed(coefficients[: _TERMS if z.dtype.itemsize > 4 else 6]):
            series = series * small + term
        return jnp.where(near, series, closed_form(jnp.sqrt(large)))

    return function


def _tanh_coefficient(n: int) -> float:
    """From tanh' = 1 - tanh²."""
    terms = [1.0]
    for k in range(1, n + 1):
        terms.append(-sum(terms[i] * terms[k - 1 - i] for i in range(k)) / (2 * k + 1))
    return terms[n]


cos = _even(jnp.cos, lambda n: (-1) ** n / math.factorial(2 * n))
sin_over = _even(lambda t: jnp.sin(t) / t, lambda n: (-1) ** n / math.factorial(2 * n + 1))
tanh_over = _even(lambda t: jnp.tanh(t) / t, _tanh_coefficient)
atan_over = _even(lambda t: jnp.arctan(t) / t, lambda n: (-1) ** n / (2 * n + 1))
asinh_over = _even(
    lambda t: jnp.arcsinh(t) / t, lambda n: math.comb(2 * n, n) / (-4) ** n / (2 * n + 1)
)
cosh = _even(jnp.cosh, lambda n: 1 / math.factorial(2 * n))

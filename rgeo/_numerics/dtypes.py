"""The precision that things are computed in."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def working_dtype(dtype: DTypeLike) -> jnp.dtype:
    """`dtype`, or float32 where it is narrower."""
    return jnp.dtype("float32" if jnp.dtype(dtype).itemsize < 4 else dtype)


def widen(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype))


def epsilon(x: Array) -> float:
    """The spacing of `x`'s dtype at 1."""
    return float(jnp.finfo(x.dtype).eps)


def extreme(x: Array, power: float) -> float:
    """A power of the largest number of `x`'s dtype."""
    return 2.0 ** int(power * jnp.finfo(x.dtype).maxexp)


def round_to(x: Array, dtype: DTypeLike) -> Array:
    """Rounds as a cast to `dtype` and back would, if XLA were not free to skip that pair."""
    if jnp.dtype(dtype) == x.dtype:
        return x
    return lax.reduce_precision(x, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)

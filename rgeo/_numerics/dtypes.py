"""The precision that things are computed in."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


def working_dtype(dtype: DTypeLike) -> jnp.dtype:
    """`dtype`, or float32 where it is narrower."""
    return jnp.dtype("float32" if jnp.dtype(dtype).itemsize < 4 else dtype)


def widen(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype))


def epsilon(x: Array) -> float:
    """The spacing of `x`'s dtype at 1."""
    return float(jnp.finfo(x.dtype).eps)

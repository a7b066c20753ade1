"""The precision that things are computed in."""

import contextlib
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


@contextlib.contextmanager
def mixing_dtypes() -> Iterator[None]:
    """A context, or a decorator, for rgeo's own arithmetic under strict dtype promotion.

    That mixes real and complex numbers on purpose, and sets its results' dtypes itself.
    """
    with jax.numpy_dtype_promotion("standard"):
        yield


def working_dtype(dtype: DTypeLike) -> jnp.dtype:
    """`dtype`, or float32 where it is narrower."""
    return jnp.dtype("float32" if jnp.dtype(dtype).itemsize < 4 else dtype)


def widen(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype))


def epsilon(x: Array) -> float:
    """The spacing of `x`'s dtype at 1."""
    return float(jnp.finfo(x.dtype).eps)


def drift_tolerance(dtype: DTypeLike) -> float:
    """The residual that rounding alone may leave in a point that is stored in `dtype`."""
    return float(jnp.finfo(dtype).eps) + 16 * float(jnp.finfo(working_dtype(dtype)).eps)


def landing_tolerance(dtype: DTypeLike) -> float:
    """The residual that an added step may leave in half precision: two roundings."""
    return 2 * float(jnp.finfo(dtype).eps)


def is_double(x: Array) -> bool:
    """Whether `x` is float64 or complex128."""
    return jnp.finfo(x.dtype).bits == 64


def common_dtype(*arrays: Array) -> jnp.dtype:
    """The dtype that holds them all, whatever the promotion mode."""
    with mixing_dtypes():
        return functools.reduce(jnp.promote_types, (array.dtype for array in arrays))


def least_positive(dtype: DTypeLike) -> float:
    """The smallest number of `dtype` that arithmetic in float32 or wider does not flush to 0."""
    least_normal = float(jnp.finfo(working_dtype(dtype)).tiny)
    return max(float(jnp.finfo(dtype).smallest_subnormal), least_normal)


def round_to(x: Array, dtype: DTypeLike) -> Array:
    """Rounds as a cast to `dtype` and back would, if XLA were not free to skip that pair."""
    if jnp.dtype(dtype) == x.dtype:
        return x
    return lax.reduce_precision(x, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)

"""The length of several arrays taken as one vector."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rgeo._backend.dtypes import common_dtype
from rgeo._backend.sharding import partitioned
from rgeo._numerics.guards import length


def total_length(parts: Iterable[Array], dtype: DTypeLike = "float32") -> Array:
    """The root of the sum of all squares, free of overflow, in `dtype` or the parts' if wider."""
    return _total_length([jnp.zeros((), dtype), *parts])


@jax.jit
def _total_length(parts: list[Array]) -> Array:
    def join(parts: list[Array]) -> Array:
        each = [length(part, tuple(range(part.ndim))).reshape(()) for part in parts]
        return length(jnp.stack([size.astype(common_dtype(*each)) for size in each]), (0,))[0]

    return partitioned(join, parts)

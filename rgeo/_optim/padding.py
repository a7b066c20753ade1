"""The rows that `rgeo.sparse.rowwise` pads a batch with.

They are zero in every tree that a link is given or gives back, so that no norm counts them. Zero
need not be a point, so rgeo's links compute on a stand-in there.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rgeo._leaves.paths import Path, is_absent

# The extra argument of `update` that holds a `Padding` for each table, by path.
PADDING = "rowwise_padding"


class Padding(NamedTuple):
    """Which rows are padding, and a point to put there."""

    rows: Array
    stand_in: Array


def without_padding(arrays: dict[Path, Any], extra: dict[str, Any]) -> dict[Path, Any]:
    """The arrays, with zeros in their padded rows."""
    return _fill(arrays, extra, stand_in=False)


def with_stand_ins(points: dict[Path, Any], extra: dict[str, Any]) -> dict[Path, Any]:
    """The points, with valid ones in their padded rows."""
    return _fill(points, extra, stand_in=True)


def _fill(arrays: dict[Path, Any], extra: dict[str, Any], stand_in: bool) -> dict[Path, Any]:
    filled = dict(arrays)
    for path, padding in extra.get(PADDING, {}).items():
        if not is_absent(array := arrays.get(path)):
            array = jnp.asarray(array)
            filler = (
                padding.stand_in.astype(array.dtype) if stand_in else jnp.zeros((), array.dtype)
            )
            filled[path] = jnp.where(
                jnp.expand_dims(padding.rows, range(1, array.ndim)), filler, array
            )
    return filled

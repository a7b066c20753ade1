"""Row indices: checking them, and merging those that repeat."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._backend.dtypes import widen
from rgeo._backend.sharding import layout_of, partitioned
from rgeo._backend.tracers import is_traced

_DROP: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def coalesce(ids: ArrayLike, row_grads: ArrayLike, num_rows: int) -> tuple[Array, Array]:
    """Sums the gradients of repeated rows. The sizes are static, so it works under `jit`.

    Args:
        ids: Row numbers, in an array of any shape. `num_rows` is padding. Any other number
            outside the table raises if it is concrete. If it is traced, it makes the last row's
            gradient NaN, unless its own gradient is 0.
        row_grads: One gradient for each id: shape `ids.shape` followed by a row's shape.
        num_rows: How many rows the table has.

    Returns:
        The distinct ids in order, padded with `num_rows` to `ids.size` entries, and their
        gradients, padded with zeros.

    Raises:
        ValueError: If the ids are not integers, a concrete one is outside the table, or `row_grads`
            does not have one row for each.

    Examples:
        >>> indices, grads = rgeo.sparse.coalesce([7, 2, 7], [1.0, 2.0, 3.0], num_rows=10)
        >>> indices.tolist(), grads.tolist()
        ([2, 7, 10], [2.0, 4.0, 0.0])
    """
    num_rows = operator.index(num_rows)
    ids, row_grads = as_indices(ids, num_rows, "ids"), jnp.asarray(row_grads)
    if row_grads.shape[: ids.ndim] != ids.shape:
        raise ValueError(
            f"row_grads must hold one row for each id, so its shape must start with {ids.shape}, "
            f"but it is {row_grads.shape}."
        )
    return _coalesce(*mark_strays(ids, row_grads, num_rows), num_rows)


@jax.jit(static_argnums=2)
def _coalesce(ids: Array, row_grads: Array, num_rows: int) -> tuple[Array, Array]:
    def merge(ids: Array, row_grads: Array) -> tuple[Array, Array]:
        indices, slots = _distinct(ids.ravel(), num_rows)
        return indices, _sum_into(slots, row_grads.reshape(ids.size, *row_grads.shape[ids.ndim :]))

    return partitioned(merge, ids, row_grads)


def as_indices(ids: ArrayLike, num_rows: int, what: str) -> Array:
    """`ids` as int32, with -1 in place of whatever is neither a row nor padding."""
    found = jnp.asarray(ids) if is_traced(ids) else np.asarray(ids)
    if found.size and not jnp.issubdtype(found.dtype, jnp.integer):
        raise ValueError(f"{what} must be integers, but the dtype is {found.dtype}.")
    if isinstance(found, np.ndarray) and (wrong := found[(found < 0) | (found > num_rows)]).size:
        raise ValueError(
            f"{what} must be from 0 to {num_rows - 1}, but one is {wrong[0]}. Pad with {num_rows}."
        )
    wide = jnp.asarray(found, jnp.int32 if found.dtype.itemsize < 4 or not found.size else None)
    return jnp.where((wide >= 0) & (wide <= num_rows), wide, -1).astype(jnp.int32)


@jax.jit(static_argnums=2)
def mark_strays(ids: Array, rows: Array, num_rows: int) -> tuple[Array, Array]:
    """Turns each -1 into padding if its row is 0, and else into the last row, with NaN for it."""

    def mark(ids: Array, rows: Array) -> tuple[Array, Array]:
        inside = tuple(range(ids.ndim, rows.ndim))
        is_lost = (ids < 0) & jnp.any(rows != 0, inside)
        marked = jnp.where(jnp.expand_dims(is_lost, inside), jnp.nan, rows)
        return jnp.where(ids < 0, num_rows - is_lost.astype(ids.dtype), ids), marked

    return partitioned(mark, ids, rows, layout=[layout_of(ids), layout_of(rows)])


class Rows(NamedTuple):
    """The rows that some indices pick.

    Attributes:
        targets: The indices, with `num_rows` wherever a row has come up before.
        slots: For each index, where its row first comes up; past the end for padding.
    """

    targets: Array
    slots: Array

    @jax.jit
    def take(self, table: Array) -> Array:
        """Padding reads the last row, which is a valid point."""
        return partitioned(_get, table, self.targets)

    @jax.jit
    def last(self, table: Array) -> Array:
        """The table's last row, with its first axis kept."""
        return partitioned(_get, table, jnp.full(1, len(table) - 1))

    @jax.jit
    def put(self, table: ArrayLike, rows: Array) -> Array:
        table = jnp.asarray(table)
        return partitioned(_set, table, self.targets, rows, layout=layout_of(table))

    @jax.jit
    def merge(self, rows: Array) -> Array:
        """Sums repeats into the first of them. The others, and padding, become zero."""
        return partitioned(_sum_into, self.slots, rows)

    @property
    def padding(self) -> Array:
        """Which places are repeats or padding."""
        return self.slots != jnp.arange(len(self.slots))


@jax.jit(static_argnums=1)
def pick(indices: Array, num_rows: int) -> Rows:
    return partitioned(lambda indices: _pick(indices, num_rows), indices)


def _pick(indices: Array, num_rows: int) -> Rows:
    size = len(indices)
    places, padding = jnp.arange(size, dtype=jnp.int32) + 0 * indices, indices == num_rows

    def search() -> Array:
        slots = _distinct(indices, num_rows)[1]
        return _get(jnp.full_like(places, size).at[slots].min(places, **_DROP), slots)

    # What comes from `coalesce` needs no second sort. A GPU's host would wait to learn that.
    distinct = jnp.all((indices[1:] > indices[:-1]) | padding[1:])
    slots = lax.platform_dependent(
        cpu=lambda: lax.cond(distinct, lambda: places, search), default=search
    )
    slots = jnp.where(padding, size, slots)
    return Rows(jnp.where(slots == places, indices, num_rows), slots)


def _distinct(ids: Array, num_rows: int) -> tuple[Array, Array]:
    """The distinct ids in order, and each id's place among them; past the end for padding."""
    size = len(ids)
    if not size:
        return ids, ids
    if num_rows <= 8 * size:  # Marking a small table's rows is quicker than sorting.
        places, marks = ids, jnp.zeros(num_rows, jnp.int32).at[ids].set(1, **_DROP)
    else:
        # On a CPU, sorting one array and searching it beats sorting a pair.
        ordered = lax.sort(ids)
        places, marks = jnp.searchsorted(ordered, ids), jnp.diff(ordered, prepend=-1) > 0
    slots = jnp.where(ids == num_rows, size, _get(jnp.cumsum(marks, dtype=jnp.int32), places) - 1)
    return _set(jnp.full_like(ids, num_rows), slots, ids), slots


def _get(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


def _set(array: Array, indices: Array, rows: Array) -> Array:
    return array.at[indices].set(rows, **_DROP)


def _sum_into(slots: Array, rows: Array) -> Array:
    wide = widen(rows) if jnp.issubdtype(rows.dtype, jnp.inexact) else rows
    return jnp.zeros_like(wide).at[slots].add(wide, **_DROP).astype(rows.dtype)

"""A function of the flagged pairs of two sets, at a cost that follows how many there are.

That takes a loop whose length depends on the data, and JAX cannot reverse one. But the derivative
of such a loop, and its transpose, are loops over the same pairs. So it is a primitive, whose rules
bind it again with another function. `python -m benchmarks --case primitives` times what it saves.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_WORD = 32


class _By(enum.Enum):
    """What an array of rank 3 is indexed by, after its batch axis."""

    ROW = enum.auto()
    COLUMN = enum.auto()
    PAIR = enum.auto()


def recompute_flagged(
    values: Array,
    flags: Array,
    f: Callable[..., Array],
    parameters: Any,
    rows: Sequence[Array],
    columns: Sequence[Array],
) -> Array:
    """`values`, with `f(parameters, *row, *column)` in place of those that are flagged.

    Args:
        values: An array of shape `(batch, n, m)`.
        flags: Booleans of that shape.
        f: Gives one number. It may not close over traced values.
        parameters: A tree of scalars.
        rows: Arrays of shape `(batch, n, width)`.
        columns: Arrays of shape `(batch, m, width)`.
    """
    # A round takes one pair from each row, so there should be many rows.
    _, n, m = flags.shape
    if not jax.export.is_symbolic_dim(n * m) and m > 16 * n:

        def swapped(parameters: Any, *arrays: Array) -> Array:
            return f(parameters, *arrays[len(columns) :], *arrays[: len(columns)])

        return recompute_flagged(values.mT, flags.mT, swapped, parameters, columns, rows).mT

    scalars, structure = jax.tree.flatten(parameters)
    spread = [jnp.full((*flags.shape[:2], 1), number, values.dtype) for number in scalars]

    def on_pair(*arrays: Array) -> list[Array]:
        own = jax.tree.unflatten(structure, [number[0] for number in arrays[: len(scalars)]])
        return [f(own, *arrays[len(scalars) :]).reshape(1)]

    # Under shard_map, every operand must vary over the same devices.
    zero = jnp.zeros_like(values, shape=())
    (found,) = _flagged.bind(
        flags,
        *(array + zero for array in (*spread, *rows, *columns)),
        f=on_pair,
        inputs=(_By.ROW,) * (len(spread) + len(rows)) + (_By.COLUMN,) * len(columns),
        outputs=((_By.PAIR, values.shape[1:]),),
    )
    return jnp.where(flags, 0, values) + found


def _loop(flags: Array, *arrays: Array, f: Any, inputs: Any, outputs: Any) -> list[Array]:
    """Sums `f` of each flagged pair's entries into arrays of these kinds and shapes."""
    batch, n, m = flags.shape
    count = (m + _WORD - 1) // _WORD
    padding = (0, 0, 0), (0, 0, 0), (0, count * _WORD - m, 0)
    bits = lax.pad(flags, False, padding).reshape(batch, n, count, _WORD)
    places = lax.broadcasted_iota(jnp.uint32, bits.shape, 3)
    words = jnp.sum(bits.astype(jnp.uint32) << places, -1, dtype=jnp.uint32)
    starts = _WORD * lax.broadcasted_iota(jnp.int32, words.shape, 2)
    b, i = (lax.broadcasted_iota(jnp.int32, (batch, n), axis) for axis in (0, 1))

    def before(column: Array) -> Array:
        """Each row's last flagged column before this one, or -1."""
        kept = jnp.clip(column[..., None] - starts, 0, _WORD).astype(jnp.uint32)
        left = words & ~(jnp.uint32(2**_WORD - 1) << kept)
        highest = starts + (_WORD - 1) - lax.clz(left).astype(jnp.int32)
        return jnp.max(jnp.where(left > 0, highest, -1), -1)

    def read(by: _By, array: Array, j: Array) -> Array:
        if by is _By.ROW:
            return array
        index = (b, j) if by is _By.COLUMN else (b, i, j)
        return array.at[index].get(mode="clip", wrap_negative_indices=False).reshape(batch, n, -1)

    def add(by: _By, total: Array, part: Array, j: Array) -> Array:
        if by is _By.ROW:
            return total + jnp.where(j[..., None] < 0, 0, part)
        index, part = ((b, j), part) if by is _By.COLUMN else ((b, i, j), part[..., 0])
        return total.at[index].add(part, mode="drop", wrap_negative_indices=False)

    def one_round(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        j, totals = state
        entries = [read(by, array, j) for by, array in zip(inputs, arrays, strict=True)]
        parts = jax.vmap(jax.vmap(f))(*entries)
        sums = zip(outputs, totals, parts, strict=True)
        return before(j), [add(by, total, part, j) for (by, _), total, part in sums]

    zeros = [jnp.zeros_like(arrays[0], shape=(batch, *shape)) for _, shape in outputs]
    start = before(jnp.full((batch, n), m, jnp.int32)), zeros
    return lax.while_loop(lambda state: jnp.max(state[0]) >= 0, one_round, start)[1]


def _types(flags: Any, *arrays: Any, f: Any, inputs: Any, outputs: Any) -> list[Any]:
    return [
        arrays[0].update(shape=(flags.shape[0], *shape), weak_type=False) for _, shape in outputs
    ]


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, f: Any, inputs: Any, outputs: Any
) -> Any:
    moving = [k for k, change in enumerate(tangents[1:]) if not isinstance(change, ad.Zero)]

    def derivative(*entries: Array) -> list[Array]:
        held, changes = entries[: len(inputs)], entries[len(inputs) :]
        return jax.jvp(_partly(f, held, moving), [held[k] for k in moving], list(changes))[1]

    changes = _flagged.bind(
        *primals,
        *(tangents[1 + k] for k in moving),
        f=derivative,
        inputs=inputs + tuple(inputs[k] for k in moving),
        outputs=outputs,
    )
    return _flagged.bind(*primals, f=f, inputs=inputs, outputs=outputs), changes


def _transpose(
    cotangents: Any, flags: Array, *arrays: Any, f: Any, inputs: Any, outputs: Any
) -> Any:
    linear = [k for k, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    known = [k for k in range(len(arrays)) if k not in linear]
    shapes = {k: arrays[k].aval.shape[1:] for k in linear}

    def transposed(*entries: Array) -> Sequence[Array]:
        given = dict(zip(known, entries, strict=False))
        zeros = [
            jnp.zeros_like(entries[0], shape=1 if inputs[k] is _By.PAIR else shapes[k][-1])
            for k in linear
        ]
        pull = jax.vjp(_partly(f, [given.get(k) for k in range(len(inputs))], linear), *zeros)[1]
        return list(pull(list(entries[len(known) :])))

    found = _flagged.bind(
        flags,
        *(arrays[k] for k in known),
        *map(ad.instantiate_zeros, cotangents),
        f=transposed,
        inputs=(*(inputs[k] for k in known), *(by for by, _ in outputs)),
        outputs=tuple((inputs[k], shapes[k]) for k in linear),
    )
    return [None, *map(dict(zip(linear, found, strict=True)).get, range(len(arrays)))]


def _partly(f: Callable[..., Any], held: Sequence[Any], free: list[int]) -> Callable[..., Any]:
    """`f` as a function of the arguments at these places."""
    return lambda *own: f(*(dict(enumerate(held)) | dict(zip(free, own, strict=True))).values())


def _batch(mapped: Any, arrays: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
    if all(axis is None for axis in axes):
        return (found := _flagged.bind(*arrays, **params)), [None] * len(found)
    moved = (
        lax.broadcast(array, (mapped.size,)) if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    )
    found = _flagged.bind(*(lax.collapse(array, 0, 2) for array in moved), **params)
    return [a.reshape(mapped.size, -1, *a.shape[1:]) for a in found], [0] * len(found)


_flagged = Primitive("over_flagged_pairs")
_flagged.multiple_results = True
_flagged.def_impl(_loop)
_flagged.def_abstract_eval(_types)
mlir.register_lowering(_flagged, mlir.lower_fun(_loop))
ad.primitive_jvps[_flagged], ad.primitive_transposes[_flagged] = _jvp, _transpose
batching.fancy_primitive_batchers[_flagged] = _batch

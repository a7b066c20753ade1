"""Sums over the axes of a point, in the forms that XLA runs fastest on a CPU.

On a CPU, XLA hands a plain sum to a library together with the elementwise work around
it. The library cannot write in place, and it needs in memory any operand that has a
second reader. Either way a step on a table gains a table-sized temporary, which costs
more than the arithmetic. Every function here equals the plain sum and keeps its axes.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

Axes = tuple[int, ...]

_LANES = 8
# Up to here, the library's set-up for each row costs more than it saves.
_LONGEST_SHORT_ROW = 15
# XLA's own loop adds in sequence, so its rounding error grows with the row.
_LONGEST_FUSED_ROW = 256


def real_product(u: Array, v: Array) -> Array:
    """The elementwise real inner product of real or complex numbers."""
    return jnp.real(jnp.conj(u) * v)


def dot(u: Array, v: Array, axes: Axes) -> Array:
    """The real inner product. Fastest for arrays that are in memory anyway."""
    products = real_product(u, v)
    if not axes:
        return products
    if products.shape[-1] <= _LONGEST_SHORT_ROW:
        return fused_sums((products,), axes)[0]
    return fence(jnp.sum(products, axes, keepdims=True))


def fused_sums(terms: tuple[Array, ...], axes: Axes) -> tuple[Array, ...]:
    """Sums each real term in one pass, computing the terms on the fly."""
    terms = tuple(jnp.broadcast_arrays(*terms))
    shape = terms[0].shape
    rows = tuple(axis % len(shape) for axis in axes) == (len(shape) - 1,)
    if not rows or shape[-1] > _LONGEST_FUSED_ROW or math.prod(shape) == 0:
        return _plain_sums(terms, axes)
    return _row_sums(terms)


def _plain_sums(terms: tuple[Array, ...], axes: Axes = (-1,)) -> tuple[Array, ...]:
    return tuple(jnp.sum(term, axes, keepdims=True) for term in terms)


@jax.custom_jvp
def _row_sums(terms: tuple[Array, ...]) -> tuple[Array, ...]:
    return lax.platform_dependent(terms, cpu=_cpu_row_sums, default=_plain_sums)


_row_sums.defjvp(lambda primals, tangents: (_row_sums(*primals), _plain_sums(*tangents)))


def _cpu_row_sums(terms: tuple[Array, ...]) -> tuple[Array, ...]:
    # The library takes neither a reduction of several operands nor an unusual reducer.
    first, zero = terms[0], terms[0].dtype.type(0)
    if len(terms) > 1:
        add = functools.partial(jax.tree.map, lax.add)
        sums = lax.reduce(terms, (zero,) * len(terms), add, (first.ndim - 1,))
        return tuple(total[..., None] for total in sums)
    if first.shape[-1] % _LANES:
        total, nothing = _cpu_row_sums((first, jnp.zeros_like(first)))
        return (total + nothing,)
    # Partial sums side by side vectorise, where one running sum does not.
    blocks = first.reshape(*first.shape[:-1], first.shape[-1] // _LANES, _LANES)
    lanes = lax.reduce(blocks, zero, lambda a, b: fence(a + b), (first.ndim - 1,))
    return (fence(jnp.sum(lanes, -1, keepdims=True)),)


def fence(x: Array) -> Array:
    """The identity, as an operation that the library lacks, so its reach ends here.

    `lax.optimization_barrier` does not serve: JAX 0.10 drops it before this choice.
    """
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)

"""Whether a path has turned back on itself.

A path has turned when the velocity at either end points against the sum of all its velocities,
each in its manifold's frame. The test reads the path's own states alone, and gives the same answer
from either end, which is all that reversibility asks. It needs no logarithm or transport between
distant points, so it has no cut locus. On a sphere the sum is along the chord, and a free path
turns once it is half way round.
"""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._backend.loops import while_loop
from rgeo._backend.sharding import partitioned
from rgeo._leaves.space import Space
from rgeo.mcmc._hamiltonian import Phase

Rows = TypeVar("Rows")


class Span(NamedTuple):
    """All that the test keeps of a stretch of path: the velocities at its ends, and their sum."""

    first: Array
    last: Array
    total: Array

    def reversed(self) -> "Span":
        return Span(self.last, self.first, self.total)


def span_of(space: Space, phase: Phase) -> Span:
    """The span of one state."""
    parts = [
        half.astype(space.dtype)
        for part in space.each("to_frame", phase.x, phase.u)
        for half in ((part.real, part.imag) if jnp.iscomplexobj(part) else (part,))
    ]
    return Span(*[partitioned(lambda parts: jnp.concatenate(parts, None), parts)] * 3)


def has_turned(span: Span) -> Array:
    return jnp.minimum(jnp.sum(span.first * span.total), jnp.sum(span.last * span.total)) <= 0


def join(left: Span, right: Span) -> tuple[Span, Array]:
    """The span of two neighbours, and whether it has turned.

    A path that has gone right round looks straight again. So each half is tested too, together
    with the nearest state of the other. Steps of about half a turn each escape those tests for
    ever, so a velocity that swings by a third of a turn in one step counts too.
    """
    whole = Span(left.first, right.last, left.total + right.total)
    early = Span(left.first, right.first, left.total + right.first)
    late = Span(left.last, right.last, left.last + right.total)
    lengths = jnp.sqrt(jnp.sum(left.last**2)) * jnp.sqrt(jnp.sum(right.first**2))
    swung = jnp.sum(left.last * right.first) < -lengths / 2
    return whole, has_turned(whole) | has_turned(early) | has_turned(late) | swung


def entry(stack: Rows, level: Array) -> Rows:
    """That row of each array."""
    take = functools.partial(lax.dynamic_index_in_dim, keepdims=False)
    return jax.tree.map(lambda rows: partitioned(take, rows, level), stack)


def push(stack: Span, count: Array, span: Span) -> tuple[Span, Array]:
    """Adds one state to a stack that holds `count`, and says whether a part that it ends turned.

    Entry k of the stack spans 2 ** k states, and is in use if bit k of `count` is set. So joining
    equal neighbours is the carry of adding one.
    """

    def carry(state: tuple[Array, Span, Array]) -> tuple[Array, Span, Array]:
        level, span, turned = state
        span, turns = join(entry(stack, level), span)
        return level + 1, span, turned | turns

    start = jnp.zeros_like(count), span, jnp.array(False)
    level, span, turned = while_loop(lambda state: (count >> state[0]) & 1 == 1, carry, start)
    put = functools.partial(lax.dynamic_update_index_in_dim, axis=0)
    return jax.tree.map(lambda rows, row: partitioned(put, rows, row, level), stack, span), turned

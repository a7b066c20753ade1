"""Whether a path has turned back on itself.

A path has turned when the velocity at either end points against the sum of all its velocities,
each in its manifold's frame. The test reads the path's own states alone, and gives the same answer
from either end, which is all that reversibility asks. It needs no logarithm or transport between
distant points, so it has no cut locus. On a sphere the sum is along the chord, and a free path
turns once it is half way round.

A span is all that the test keeps of a stretch of path: an array whose three rows are the first
velocity, the last, and the sum.
"""

import jax.numpy as jnp
from jax import Array, lax

from rgeo._leaves.space import Space
from rgeo._numerics.loops import while_loop
from rgeo.mcmc._hamiltonian import Phase


def lone(space: Space, phase: Phase) -> Array:
    """The span of one state."""
    parts = [
        half.astype(space.dtype).ravel()
        for part in space.each("to_frame", phase.x, phase.u)
        for half in ((part.real, part.imag) if jnp.iscomplexobj(part) else (part,))
    ]
    return lax.broadcast(jnp.concatenate(parts), (3,))


def reverse(span: Array) -> Array:
    first, last, total = span
    return jnp.stack([last, first, total])


def join(left: Array, right: Array) -> tuple[Array, Array]:
    """The span of two neighbours, and whether it has turned.

    A path that has gone right round looks straight again. So each half is tested too, together
    with the nearest state of the other.
    """
    (first, before, left_sum), (after, last, right_sum) = left, right
    whole = jnp.stack([first, last, left_sum + right_sum])
    spans = (whole, (first, after, left_sum + after), (before, last, before + right_sum))
    leads = jnp.stack([end * total for *ends, total in spans for end in ends]).sum(-1)
    return whole, jnp.any(leads <= 0)


def push(spans: Array, count: Array, span: Array) -> tuple[Array, Array]:
    """Adds one state to a stack that holds `count`, and says whether a part that it ends turned.

    Entry k of the stack spans 2 ** k states, and is in use if bit k of `count` is set. So joining
    equal neighbours is the carry of adding one.
    """

    def carry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        level, span, turned = state
        span, turns = join(spans[level], span)
        return level + 1, span, turned | turns

    start = jnp.zeros_like(count), span, jnp.array(False)
    level, span, turned = while_loop(lambda state: (count >> state[0]) & 1 == 1, carry, start)
    return lax.dynamic_update_index_in_dim(spans, span, level, 0), turned

"""Heavy-ball and Nesterov momentum."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import is_plain_zero, require, require_non_negative, with_real_numbers
from rgeo._transforms.buffers import no_steps, per_row, remember, transport_buffer
from rgeo._transforms.leafwise import leafwise
from rgeo._transforms.walk import Transformation
from rgeo.manifolds.base import Manifold


class TraceState(NamedTuple):
    """The state of `trace`. Each field is a tree that mirrors the parameters.

    Attributes:
        count: How many gradients the leaf has had.
        trace: The momentum, in the manifold's frame coordinates.
        point: The previous point where the transport needs it, else `None`.
    """

    count: PyTree
    trace: PyTree
    point: PyTree


@with_real_numbers
def trace(
    momentum: ArrayLike,
    manifolds: Manifolds,
    *,
    dampening: ArrayLike = 0.0,
    nesterov: bool = False,
) -> Transformation:
    """Adds momentum to tangent vectors, as `torch.optim.SGD` does.

    The buffer is b ← momentum · transport(b) + (1 - dampening) · u, and the first is `u`
    itself. The result is b, or u + momentum · b with `nesterov`. Without momentum nothing
    is stored and `dampening` has no effect.
    """
    require_non_negative(momentum=momentum)
    require("dampening", dampening, lambda d: (d >= 0) & (d <= 1), "a number in [0, 1]")
    if nesterov:
        require("momentum", momentum, lambda m: m > 0, "above 0 with nesterov=True")
        require("dampening", dampening, lambda d: d == 0, "0 with nesterov=True")
    if is_plain_zero(momentum):
        return optax.with_extra_args_support(optax.identity())

    def init(manifold: Manifold, x: Array) -> TraceState:
        return TraceState(no_steps(), jnp.zeros_like(x), remember(manifold, x))

    def update(
        manifold: Manifold, x: Array, u: Array, state: TraceState
    ) -> tuple[Array, TraceState]:
        weight = jnp.where((state.count == 0) | (momentum == 0), 1, 1 - dampening)
        buffer = momentum * transport_buffer(manifold, x, state.trace, state.point)
        buffer = buffer + per_row(weight, u) * manifold.to_frame(x, u)
        velocity = manifold.from_frame(x, buffer)
        state = TraceState(optax.safe_increment(state.count), buffer, remember(manifold, x))
        return (u + momentum * velocity if nesterov else velocity), state

    return leafwise(manifolds, TraceState, init, update)

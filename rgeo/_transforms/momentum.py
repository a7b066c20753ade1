"""Heavy-ball and Nesterov momentum."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import (
    is_plain_zero,
    require,
    require_buffer_dtype,
    require_non_negative,
    with_real_numbers,
)
from rgeo._transforms.buffers import blend, empty_buffer, heading_of, no_steps, per_row, remember
from rgeo._transforms.gradient import riemannian_gradient
from rgeo._transforms.leafwise import leafwise
from rgeo._transforms.walk import Transformation
from rgeo.manifolds._moments import Heading, Mix, Wanted
from rgeo.manifolds.base import Manifold


class TraceState(NamedTuple):
    """The state of `trace`. Each field is a tree that mirrors the parameters.

    Attributes:
        count: How many gradients the leaf has had.
        trace: The momentum, in the manifold's frame coordinates.
        point: The previous point where the transport needs it, else `None`.

    Examples:
        >>> state = rgeo.trace(0.9, rgeo.Sphere()).init(jnp.eye(2, 3))
        >>> state.trace.shape, state.point
        ((2, 3), None)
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
    accumulator_dtype: DTypeLike | None = None,
) -> Transformation:
    """Adds momentum to tangent vectors, as `torch.optim.SGD` does.

    The buffer is b ← momentum · transport(b) + (1 - dampening) · u, and the first is `u`
    itself. The result is b, or u + momentum · b with `nesterov`. Without momentum nothing
    is stored and `dampening` has no effect.

    Args:
        momentum: How much of the buffer each step keeps. `optax.trace` calls it `decay`.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        dampening: How much of each vector after the first the buffer leaves out.
        nesterov: Whether to look ahead. It needs momentum and no dampening.
        accumulator_dtype: The dtype that the buffer is stored in. By default, float32 or wider.

    Returns:
        A link that goes after `riemannian_gradient`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.trace(0.5, rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> u, state = tx.update(x[::-1], tx.init(x), x)
        >>> tx.update(u, state, x)[0]
        Array([0. , 1.5], dtype=float32)

    References:
        Sutskever, Martens, Dahl and Hinton, "On the importance of initialization and momentum in
        deep learning" (2013).
    """
    return trace_link(momentum, manifolds, dampening, nesterov, accumulator_dtype, euclidean=False)


def trace_link(
    momentum: ArrayLike,
    manifolds: Manifolds,
    dampening: ArrayLike,
    nesterov: bool,
    accumulator_dtype: DTypeLike | None,
    *,
    euclidean: bool,
) -> Transformation:
    """`trace`. With `euclidean`, it does `riemannian_gradient`'s work too."""
    require_buffer_dtype(accumulator_dtype=accumulator_dtype)
    require_non_negative(momentum=momentum)
    require("dampening", dampening, lambda d: (d >= 0) & (d <= 1), "a number in [0, 1]")
    if nesterov:
        require("momentum", momentum, lambda m: m > 0, "above 0 with nesterov=True")
        require("dampening", dampening, lambda d: d == 0, "0 with nesterov=True")
    if is_plain_zero(momentum):
        nothing = optax.with_extra_args_support(optax.identity())
        return (
            Transformation(nothing.init, riemannian_gradient(manifolds).update)
            if euclidean
            else nothing
        )

    def init(manifold: Manifold, x: Array) -> TraceState:
        return TraceState(no_steps(), empty_buffer(x, accumulator_dtype), remember(manifold, x))

    def update(
        manifold: Manifold, x: Array, u: Array, state: TraceState, headed: bool = False
    ) -> tuple[Array, TraceState, Heading | None]:
        weight = jnp.where((state.count == 0) | (momentum == 0), 1, 1 - dampening)
        mix, wanted = Mix(momentum, per_row(weight, u)), Wanted(False, headed and not nesterov)
        moments = blend(manifold, x, u, state.trace, state.point, mix, wanted, euclidean=euclidean)
        state = TraceState(optax.safe_increment(state.count), moments.buffer, remember(manifold, x))
        u = moments.gradient + momentum * moments.velocity if nesterov else moments.velocity
        return u, state, heading_of(moments)

    return leafwise(manifolds, TraceState, init, update, headed=True)

"""Going on from a state that another call made, perhaps under other arguments."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rgeo._backend.dtypes import epsilon
from rgeo._leaves.static import hide, on_arrays
from rgeo.mcmc._hamiltonian import State
from rgeo.mcmc._kernel import Kernel


def is_state(value: Any) -> bool:
    return all(hasattr(value, field) for field in ("position", "logdensity", "count"))


def resume(kernel: Kernel, state: Any, batch: tuple[Any, ...]) -> Any:
    """The state, checked against this kernel, and with this kernel's density."""

    def init(position: Any) -> Any:
        return kernel.init(position, *batch)

    fresh = (on_arrays(init, jax.vmap) if jnp.ndim(state.count) else init)(state.position)
    if len({jax.tree.structure(hide(s)) for s in (fresh, state)}) > 1:
        raise ValueError(
            f"This {type(state).__name__} is from another kind of kernel, and lacks the fields of "
            f"this one's {type(fresh).__name__}. Pass state.position to start from where it is."
        )
    if not isinstance(state, State):
        return state
    held, found = ((s.logdensity, s.logdensity_grad) for s in (state, fresh))
    value, grad = _unless_same(state.count, held, found)
    return state._replace(logdensity=value, logdensity_grad=grad)


@jax.jit
def _unless_same(count: Array, held: Any, found: Any) -> Any:
    """What differs only by rounding is kept, so that an unchanged run goes on bit for bit."""
    rounding = epsilon(held[0])
    same = jnp.abs(held[0] - found[0]) <= rounding**0.5 + 16 * rounding * jnp.abs(held[0])

    def largest(leaf: Array) -> Array:
        axes = tuple(range(count.ndim, leaf.ndim))
        return jnp.max(jnp.abs(leaf), axes, initial=0).astype(held[0].dtype)

    # One leaf's gradient may be near 0 by chance, while its rounding error is not.
    overall = jnp.stack(list(map(largest, jax.tree.leaves(found[1])))).max(0)

    def choose(old: Array, new: Array) -> Array:
        close = largest(new - old) <= epsilon(old) ** 0.5 * jnp.where(same, overall, largest(new))
        return jnp.where(jnp.expand_dims(close, range(count.ndim, old.ndim)), old, new)

    return jnp.where(same, held[0], found[0]), jax.tree.map(choose, held[1], found[1])

"""Geodesic Hamiltonian Monte Carlo."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.membership import is_member
from rgeo._leaves.paths import PyTree, by_path
from rgeo._leaves.patterns import Manifolds
from rgeo._leaves.space import Arrays, Space, add, select
from rgeo._leaves.static import on_arrays
from rgeo._numerics.arguments import is_plain_zero, require, require_count, require_positive
from rgeo._numerics.loops import repeat
from rgeo._transforms.state import check_buffers
from rgeo.mcmc._kernel import (
    Info,
    Kernel,
    LogDensity,
    draw_velocity,
    drift,
    evaluate,
    require_flow,
    starter,
)

_LARGEST_ENERGY_ERROR = 1000


class HMCState(NamedTuple):
    """The state of `hmc`.

    Attributes:
        position: The current point, in float32 or wider.
        logdensity: The log density there.
        logdensity_grad: Its Riemannian gradient there.
        count: How many steps the chain has made.
        step_scale: What the kernel's step size is multiplied by. Tuning sets it.
    """

    position: PyTree
    logdensity: Array
    logdensity_grad: PyTree
    count: Array  # type: ignore[assignment]
    step_scale: Array


class Phase(NamedTuple):
    """A point and a velocity, with the log density and its gradient."""

    x: Arrays
    u: Arrays
    value: Array
    grad: Arrays

    def energy(self, space: Space) -> Array:
        return space.inner(self.x, self.u, self.u) / 2 - self.value


def leapfrog(
    space: Space,
    density: Callable[[Arrays], tuple[Array, Arrays]],
    start: Phase,
    step_size: Array,
    num_steps: ArrayLike,
) -> Phase:
    """Alternates kicks by the gradient with geodesics. Each is exact, and so keeps volume."""

    def step(_: Array, phase: Phase) -> Phase:
        x, u = drift(space, phase.x, phase.u, step_size)
        value, grad = density(x)
        return Phase(x, add(u, step_size, grad), value, grad)

    end = repeat(num_steps, step, start._replace(u=add(start.u, step_size / 2, start.grad)))
    return end._replace(u=add(end.u, -step_size / 2, end.grad))


def hmc(
    logdensity: LogDensity,
    manifolds: Manifolds,
    step_size: ArrayLike = 0.1,
    num_steps: int = 10,
    *,
    jitter: float = 0.0,
) -> Kernel:
    """Hamiltonian Monte Carlo along geodesics, with the metric's own kinetic energy.

    The Metropolis test makes it exact at any step size. Byrne and Girolami, "Geodesic Monte
    Carlo on Embedded Manifolds" (2013).

    Args:
        logdensity: Gives the log density, up to a constant, from a position. It is with respect
            to the Riemannian volume.
        manifolds: One manifold, or a dict from path patterns to manifolds. Each needs `exp`.
        step_size: The time that one leapfrog step covers.
        num_steps: How many leapfrog steps make a proposal.
        jitter: Each proposal's number of steps is uniform within this share of `num_steps`, on
            either side. That stops paths from coming back to where they began.

    Examples:
        >>> kernel = rgeo.mcmc.hmc(lambda x: 5 * x[0], rgeo.Sphere(), step_size=0.01)
        >>> state, info = kernel.step(jax.random.key(0), kernel.init(jnp.array([0.0, 1.0])))
        >>> bool(info.is_accepted), state.position.shape
        (True, (2,))
    """
    require_flow("hmc", manifolds)
    require_positive(step_size=step_size)
    require_count(1, num_steps=num_steps)
    require("jitter", jitter, lambda j: (j >= 0) & (j <= 1), "a number in [0, 1]")
    begin = starter(logdensity, manifolds)

    def init(position: PyTree, *args: Any) -> HMCState:
        space, value, grad = begin(position, *args)
        count, one = jnp.zeros((), jnp.int32), jnp.ones((), space.dtype)
        return HMCState(space.tree(space.start), value, space.mirror(grad), count, one)

    @on_arrays
    def step(key: Array, state: HMCState, *args: Any) -> tuple[HMCState, Info]:
        space = Space(state.position, manifolds)
        points = dict(zip(space.leaves, space.start, strict=True))
        check_buffers("logdensity_grad", by_path(state.logdensity_grad), points, space.leaves)
        velocity_key, choice_key = jax.random.split(key)
        chance, share = jax.random.uniform(choice_key, (2,), space.dtype)
        most = jnp.asarray(num_steps, space.dtype)
        spread = jnp.minimum(jnp.ceil(jitter * most), most - 1)
        length = num_steps + (jnp.floor(share * (2 * spread + 1)) - spread).astype(jnp.int32)
        size = (state.step_scale * step_size).astype(space.dtype)

        u = draw_velocity(velocity_key, space, space.start)
        start = Phase(space.start, u, state.logdensity, space.arrays(state.logdensity_grad))
        density = functools.partial(evaluate, space, lambda x: logdensity(x, *args))
        end = leapfrog(space, density, start, size, num_steps if is_plain_zero(jitter) else length)

        error = end.energy(space) - start.energy(space)
        sound = jnp.isfinite(error) & (error <= _LARGEST_ENERGY_ERROR)
        sound &= is_member(space.tree(end.x), manifolds)
        probability = jnp.where(sound, jnp.minimum(1, jnp.exp(-error)), 0)
        x, _, value, grad = select(chance < probability, end, start)
        state = HMCState(
            space.tree(x), value, space.mirror(grad), state.count + 1, state.step_scale
        )
        return state, Info(probability, chance < probability, ~sound, size)

    return Kernel(init, step)

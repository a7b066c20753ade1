"""Tuning HMC's step size by dual averaging: Hoffman and Gelman, "The No-U-Turn Sampler" (2014)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo.mcmc._hmc import HMCState
from rgeo.mcmc._kernel import Info


class Tuning(NamedTuple):
    """`centre` and `average` are logarithms of the step's scale."""

    centre: Array
    shortfall: Array
    average: Array


def start_tuning(state: HMCState) -> Tuning:
    log_scale = jnp.log(state.step_scale)
    return Tuning(log_scale + math.log(10), jnp.zeros_like(log_scale), log_scale)


def tune_step(
    tuning: Tuning, state: HMCState, info: Info, done: Array, total: int, target: ArrayLike
) -> tuple[Tuning, HMCState]:
    """Adjusts the step after `done` of `total` steps, and settles it after the last."""
    t = done.astype(state.step_scale.dtype)
    shortfall = tuning.shortfall + (
        jnp.asarray(target, t.dtype) - info.acceptance_rate - tuning.shortfall
    ) / (t + 10)
    # On a compact manifold a flat density accepts any step, and long ones only lose digits.
    moving = [x for x in jax.tree.leaves(state.position) if jnp.issubdtype(x.dtype, jnp.inexact)]
    size = jnp.stack([jnp.max(jnp.abs(x), initial=1).astype(t.dtype) for x in moving]).max()
    longest = jnp.log(size / info.step_size * state.step_scale)
    log_scale = jnp.minimum(tuning.centre - 20 * jnp.sqrt(t) * shortfall, longest + 1).astype(
        t.dtype
    )
    average = tuning.average + t**-0.75 * (log_scale - tuning.average)

    step_scale = jnp.exp(jnp.where(done < total, log_scale, average))
    step_scale = jnp.where(done <= total, step_scale, state.step_scale)
    return Tuning(tuning.centre, shortfall.astype(t.dtype), average), state._replace(
        step_scale=step_scale
    )

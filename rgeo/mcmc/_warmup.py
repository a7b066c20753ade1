"""Learning scales in widening windows, along with the step size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.patterns import Manifolds
from rgeo._leaves.space import Space, select
from rgeo.mcmc._hamiltonian import ScaledState
from rgeo.mcmc._kernel import Info, draw_velocity
from rgeo.mcmc._scales import (
    SETTLED_COUNT,
    Evidence,
    Sighting,
    estimate,
    no_evidence,
    observe,
    read_scales,
)
from rgeo.mcmc._tuning import BOLD_GAIN, Tuning, dual_average, largest_entry, start_tuning

_FIRST_WINDOW = 10
# The end of warm-up tunes the step to the final scales: this share, and at least a first window.
_LAST_SHARE = 0.15
# After the first window the step is about right, and bold swings would only bias it downwards.
_CALM_GAIN = 5
# A slow coordinate moves only part of its width in a step, and would get a scale that keeps it
# slow. So once a window has settled, this many draws in a row are compared with the same one.
_LONGEST_LAG = 8


class Warmup(NamedTuple):
    """What the present window has gathered. It opened after step number `opened`.

    `anchor` is the draw that the next is compared with.
    """

    tuning: Tuning
    evidence: Evidence
    opened: Array
    anchor: Sighting


def window_ends(total: int) -> list[int]:
    """The steps after which the scales change. Windows double, and the last takes what is left."""
    last = total - max(_FIRST_WINDOW, int(_LAST_SHARE * total))
    ends, end, width = [], _FIRST_WINDOW, _FIRST_WINDOW
    while end + 2 * width <= last:
        ends.append(end)
        end, width = end + 2 * width, 2 * width
    return [*ends, last] if last >= _FIRST_WINDOW else []


def start_warmup(state: ScaledState, manifolds: Manifolds) -> Warmup:
    space = Space(state.position, manifolds)
    evidence = no_evidence(read_scales(space, state.scales))
    return Warmup(start_tuning(state), evidence, jnp.zeros((), jnp.int32), _sighting(space, state))


def _sighting(space: Space, state: ScaledState) -> Sighting:
    return Sighting(space.start, space.arrays(state.logdensity_grad))


def warm_up(
    warmup: Warmup,
    key: Array,
    manifolds: Manifolds,
    state: ScaledState,
    info: Info,
    done: Array,
    total: int,
    target: ArrayLike,
) -> tuple[Warmup, ScaledState]:
    """Learns from the step that led to `state`, number `done` of `total`."""
    space, count = Space(state.position, manifolds), done - warmup.opened
    # Once there are scales, they are the unit of the step.
    at_first = BOLD_GAIN, largest_entry(space.start, space.dtype)
    gain, size = select(warmup.opened == 0, at_first, (_CALM_GAIN, 1))
    gain = gain.astype(space.dtype)
    tuning, log_step = dual_average(warmup.tuning, state, info, count, target, gain, size)
    here = _sighting(space, state)
    seen = observe(space, warmup.anchor, here, draw_velocity(key, space, space.start))
    anchor = select((count < SETTLED_COUNT) | (count % _LONGEST_LAG == 0), here, warmup.anchor)
    evidence = jax.tree.map(jnp.add, warmup.evidence, seen)
    scales = read_scales(space, state.scales)
    log_step = jnp.where(done < total, log_step, tuning.average)
    within = Warmup(tuning, evidence, warmup.opened, anchor), log_step, scales

    # The factor whose scale was most too large set the old step, and keeps the step it had.
    learnt = estimate(evidence, count, scales)
    centre = tuning.average + jnp.log(space.largest(list(map(jnp.divide, scales, learnt))))
    fresh = Warmup(Tuning(centre, jnp.zeros_like(centre), centre), no_evidence(scales), done, here)

    closes = jnp.any(done == np.array(window_ends(total), np.int32))
    warmup, log_step, scales = select(closes, (fresh, centre, learnt), within)
    return warmup, state._replace(step_scale=jnp.exp(log_step), scales=space.mirror(scales))

"""Running chains."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.static import hide, reveal
from rgeo._numerics.arguments import is_traced, require, require_count
from rgeo._numerics.loops import repeat, report, when
from rgeo._numerics.sharding import split_alike
from rgeo.mcmc._hamiltonian import ScaledState, State
from rgeo.mcmc._kernel import Info, Kernel
from rgeo.mcmc._langevin import LangevinState
from rgeo.mcmc._resume import is_state, resume
from rgeo.mcmc._run import Run
from rgeo.mcmc._tuning import start_tuning, tune_step
from rgeo.mcmc._warmup import start_warmup, warm_up

# Fields of `Info` that a run keeps for each sample, and what it makes of the steps between two.
_STATS: dict[str, Callable[[Array, Array], Array]] = {
    "step_size": lambda _, last: last,
    "energy": lambda _, last: last,
    "n_steps": jnp.add,
    "tree_depth": jnp.maximum,
    "reached_max_treedepth": jnp.logical_or,
}


class _Plan(NamedTuple):
    step: Callable[..., Any]
    minibatch: Callable[[Array], Any] | None
    num_samples: int
    burn_in: int
    thin: int
    tune: bool
    progress: int

    def batch(self, key: Array) -> tuple[Any, ...]:
        return () if self.minibatch is None else (self.minibatch(key),)


def sample(
    key: Array,
    kernel: Kernel,
    position: PyTree,
    num_samples: int = 1000,
    burn_in: int = 0,
    *,
    thin: int = 1,
    num_chains: int | None = None,
    tune: bool = False,
    target_acceptance: ArrayLike = 0.8,
    minibatch: Callable[[Array], Any] | None = None,
    progress: int = 0,
) -> Run:
    """Runs a chain, or several side by side.

    Each step's randomness comes from `key` and the state's count. So going on from `run.state`
    with the same key gives exactly the rest of an unbroken run. The kernel may have another density
    than the one that made the state.

    Args:
        key: A random key.
        kernel: From `nuts`, `hmc`, `sgld` or `sghmc`, or your own. Its state then needs the fields
            `position`, `logdensity` and `count`.
        position: The start, or a state to go on from. For a different start in each chain, pass
            `jax.vmap(kernel.init)(positions)`.
        num_samples: How many samples to keep from each chain.
        burn_in: How many steps come first and are not counted.
        thin: How many steps there are to a sample.
        num_chains: How many chains set out from the one start. It adds a first axis.
        tune: Whether burn-in tunes each chain's step size, for `nuts` and `hmc`. It learns the
            scales too, if the state is a `ScaledState` and `burn_in` is 20 or more.
        target_acceptance: The mean acceptance probability that tuning aims at.
        minibatch: Gives a batch from a key, for `sgld` and `sghmc` to pass to the log density.
        progress: Prints a line to stderr every so many steps; `True` means ten lines.

    Returns:
        A `Run`. Print it for a summary, with warnings if the draws cannot be trusted.

    Raises:
        ValueError: If a start is off its manifold or has no finite density, or a setting is out
            of range or does not suit the kernel.

    Examples:
        >>> kernel = rgeo.mcmc.hmc(lambda x: -x @ x, {})
        >>> run = rgeo.mcmc.sample(jax.random.key(0), kernel, jnp.ones(3), 50, num_chains=2)
        >>> run.positions.shape, run.grad_evals.tolist()
        ((2, 50, 3), [500, 500])
    """
    require_count(
        1, num_samples=num_samples, thin=thin, num_chains=1 if num_chains is None else num_chains
    )
    require_count(0, burn_in=burn_in, progress=int(progress))
    require("target_acceptance", target_acceptance, lambda p: (p > 0) & (p < 1), "in (0, 1)")
    every = max(1, (burn_in + num_samples * thin) // 10) if progress is True else progress
    plan = _Plan(kernel.step, minibatch, num_samples, burn_in, thin, tune, every)

    if is_state(position):
        state = resume(kernel, position, plan.batch(key))
    else:
        state = kernel.init(position, *plan.batch(key))
    _check(plan, state, num_chains)
    state = hide(state)
    if num_chains is not None and not jnp.ndim(state.count):
        state = jax.tree.map(lambda leaf: lax.broadcast(jnp.asarray(leaf), (num_chains,)), state)
    return reveal(_compiled(plan)(key, state, target_acceptance))


def _check(plan: _Plan, state: State | LangevinState, num_chains: int | None) -> None:
    is_hmc, chains = isinstance(state, State), jnp.shape(state.count)
    if plan.tune and not (is_hmc and plan.burn_in):
        raise ValueError(
            "tune=True needs the nuts or hmc kernel, and burn_in steps to tune in, such as 500."
        )
    if plan.tune and isinstance(state, ScaledState) and not hasattr(plan.step, "manifolds"):
        raise ValueError(
            "tune=True learns scales from the step that nuts or hmc made, but this kernel has "
            "another. If it wraps that one, decorate it with functools.wraps(kernel.step)."
        )
    if is_hmc and plan.minibatch is not None:
        raise ValueError(
            "nuts and hmc need the whole density to be exact. Use sgld or sghmc for batches."
        )
    if chains and num_chains not in (None, chains[0]):
        raise ValueError(f"num_chains is {num_chains}, but the state holds {chains[0]} chains.")
    if (
        not is_traced(state.logdensity)
        and (bad := np.flatnonzero(~np.isfinite(state.logdensity))).size
    ):
        raise ValueError(
            f"Chain {bad[0]} starts off its manifold, or where the log density or its gradient is "
            "not finite. Call kernel.init on that start alone to see which."
        )


# By the kernel's step, the minibatch and the rest of the plan. The functions may close over tracers
# or large arrays, so they are held weakly.
_COMPILED: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _compiled(plan: _Plan) -> Callable[..., Run]:
    if not all(type(f).__weakrefoffset__ for f in plan[:2] if f is not None):
        return jax.jit(functools.partial(_run, plan))
    by_batch = _COMPILED.setdefault(plan.step, weakref.WeakKeyDictionary())
    known = by_batch.setdefault(plan.minibatch or plan.step, {})
    minibatch = None if plan.minibatch is None else weakref.proxy(plan.minibatch)
    weak = plan._replace(step=weakref.proxy(plan.step), minibatch=minibatch)
    return known.setdefault(plan[2:], jax.jit(functools.partial(_run, weak)))


def _run(plan: _Plan, key: Array, state: Any, target: ArrayLike) -> Run:
    chain = functools.partial(_chain, plan, target)
    if not state.count.ndim:
        return chain(key, state)
    keys = jax.random.split(key, len(state.count))
    return jax.vmap(chain)(*split_alike((keys, state), state.logdensity))


def _chain(plan: _Plan, target: ArrayLike, key: Array, state: Any) -> Run:
    """One loop for burn-in and sampling, so that the step is compiled once."""
    total = plan.burn_in + plan.num_samples * plan.thin

    def step(state: Any) -> tuple[Any, Info]:
        step_key = batch_key = jax.random.fold_in(key, state.count)
        if plan.minibatch is not None:
            step_key, batch_key = jax.random.split(step_key)
        return hide(plan.step(step_key, reveal(state), *plan.batch(batch_key)))

    def advance(i: Array, carry: tuple[Run, Any]) -> tuple[Run, Any]:
        run, tuning = carry
        state, info = step(run.state)
        if plan.tune:
            tuning, state = _tune(plan, target, key, tuning, state, info, i + 1)
        if plan.progress:
            due = ((i + 1) % plan.progress == 0) | (i + 1 == total)
            report(due, f"step {{step}} of {total}", step=i + 1)

        # Every step is written to its sample's place, where the last one stays.
        counted, place = i >= plan.burn_in, jnp.maximum(0, i - plan.burn_in) // plan.thin

        def put(samples: Array, value: Array) -> Array:
            return lax.dynamic_update_index_in_dim(samples, value, place, 0)

        def keep(name: str, samples: Array) -> Array:
            old = samples[place]
            return put(samples, jnp.where(counted, _STATS[name](old, getattr(info, name)), old))

        share = jnp.where(counted, info.acceptance_rate / plan.thin, 0)
        run = Run(
            jax.tree.map(put, run.positions, state.position),
            put(run.log_probs, state.logdensity),
            put(run.acceptance_probs, run.acceptance_probs[place] + share),
            put(run.divergent, run.divergent[place] | (counted & info.is_divergent)),
            run.n_rejected + (counted & ~info.is_accepted).astype(count.dtype),
            run.n_divergent + (counted & info.is_divergent).astype(count.dtype),
            info.step_size,
            state,
            stats={name: keep(name, samples) for name, samples in run.stats.items()},
        )
        return run, tuning

    def blank(like: Array) -> Array:
        return lax.broadcast(jnp.zeros_like(like), (plan.num_samples,))

    value, count = jnp.zeros_like(state.logdensity), jnp.zeros_like(state.count)
    positions, zeros = jax.tree.map(blank, (state.position, value))
    info = jax.eval_shape(step, state)[1]
    stats = {
        name: blank(like) for name in _STATS if (like := getattr(info, name, None)) is not None
    }
    run = Run(positions, zeros, zeros, zeros > 0, count, count, value, state, stats=stats)
    run = repeat(total, advance, (run, _start_tuning(plan, state) if plan.tune else None))[0]
    return run._replace(grad_evals=run.stats["n_steps"].sum()) if "n_steps" in stats else run


def _start_tuning(plan: _Plan, state: State) -> Any:
    if isinstance(state, ScaledState):
        return start_warmup(reveal(state), vars(plan.step)["manifolds"])
    return start_tuning(state)


def _tune(
    plan: _Plan,
    target: ArrayLike,
    key: Array,
    tuning: Any,
    state: State,
    info: Info,
    done: Array,
) -> tuple[Any, State]:
    if not isinstance(state, ScaledState):
        return tune_step(tuning, state, info, done, plan.burn_in, target)

    def learn(carry: tuple[Any, ScaledState]) -> tuple[Any, ScaledState]:
        noise_key = jax.random.fold_in(key, -done)  # No step has this one.
        (warmup, now), manifolds = reveal(carry), vars(plan.step)["manifolds"]
        return hide(warm_up(warmup, noise_key, manifolds, now, info, done, plan.burn_in, target))

    return when(done <= plan.burn_in, learn, (tuning, state))

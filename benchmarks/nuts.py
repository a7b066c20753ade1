"""NUTS with its warm-up, beside BlackJAX's with window adaptation, both at their defaults."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import arviz
import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.base import get_filter_adapt_info_fn
from sklearn.datasets import load_breast_cancer

import rgeo
from benchmarks import wine
from benchmarks.timing import compiled, ratio, table

CHAINS, WARM_UP, DRAWS = 4, 1000, 1000
HEADER = ["target", "draws per 1,000 gradients", "draws/s", "speed ratio", "R̂", "compile s"]


class Target(NamedTuple):
    """`quantities` gives what is judged, along a last axis, from the positions."""

    logdensity: Callable[[Any], jax.Array]
    start: Any
    manifolds: Any = rgeo.Euclidean()
    quantities: Callable[[Any], Any] = np.asarray


def _normal(covariance: np.ndarray) -> Target:
    precision = np.linalg.inv(covariance).astype("f")
    return Target(lambda x: -x @ (precision @ x) / 2, np.ones(len(precision), "f"))


def _logistic() -> Target:
    features, labels = load_breast_cancer(return_X_y=True)
    standard = (features - features.mean(0)) / features.std(0)
    signed = (np.c_[standard, np.ones(len(labels))] * (2 * labels[:, None] - 1)).astype("f")
    return Target(lambda w: jax.nn.log_sigmoid(signed @ w).sum() - w @ w / 2, np.zeros(31, "f"))


def _schools(x: jax.Array) -> jax.Array:
    """Rubin's eight schools, not centred, with a half-Cauchy prior on their spread."""
    effects = np.array([28, 8, -3, 7, -1, 1, 18, 12], "f")
    errors = np.array([15, 10, 16, 11, 9, 11, 10, 18], "f")
    mean, spread, offsets = x[0], jnp.exp(x[1]), x[2:]
    misfit = (effects - mean - spread * offsets) / errors
    prior = x[1] - jnp.log1p((spread / 5) ** 2) - ((mean / 5) ** 2 + offsets @ offsets) / 2
    return prior - misfit @ misfit / 2


def flat_targets() -> dict[str, Target]:
    widths, index = np.geomspace(0.03, 30, 100, dtype="f"), np.arange(50)
    pair = np.eye(50)
    pair[0, 1] = pair[1, 0] = 0.99
    return {
        "100 normals, widths 0.03 to 30": Target(
            lambda x: -jnp.sum((x / widths) ** 2) / 2, np.ones(100, "f")
        ),
        "50 normals, neighbours correlated 0.9": _normal(0.9 ** np.abs(index - index[:, None])),
        "50 normals, one pair correlated 0.99": _normal(pair),
        "20 Student's t, 5 degrees of freedom": Target(
            lambda x: -3 * jnp.sum(jnp.log1p(x**2 / 5)), np.ones(20, "f")
        ),
        "logistic regression, breast cancer data": _logistic(),
        "eight schools": Target(_schools, np.zeros(10, "f")),
    }


def report(rounds: int) -> str:
    """Each round is a new seed."""
    pairs = {name: (target, target) for name, target in flat_targets().items()}
    pairs["Bayesian PCA, wine data"] = (
        Target(wine.logdensity, wine.START, wine.MANIFOLDS, wine.identifiable),
        Target(wine.flat_logdensity, wine.FLAT_START, quantities=wine.identifiable_from_flat),
    )
    return table(HEADER, [[name, *_compare(*pair, rounds)] for name, pair in pairs.items()])


def with_rgeo(target: Target, key: jax.Array) -> tuple[Any, Any]:
    """The positions, and how many gradients they took after warm-up."""
    kernel = rgeo.mcmc.nuts(target.logdensity, target.manifolds)
    run = rgeo.mcmc.sample(key, kernel, target.start, DRAWS, WARM_UP, num_chains=CHAINS, tune=True)
    return run.positions, run.grad_evals


def with_blackjax(target: Target, key: jax.Array) -> tuple[Any, Any]:
    warm_up = blackjax.window_adaptation(
        blackjax.nuts, target.logdensity, adaptation_info_fn=get_filter_adapt_info_fn()
    )

    def chain(key: jax.Array) -> tuple[Any, Any]:
        first, second = jax.random.split(key)
        (state, settings), _ = warm_up.run(first, jax.tree.map(jnp.asarray, target.start), WARM_UP)
        return blackjax.util.run_inference_algorithm(
            second,
            blackjax.nuts(target.logdensity, **settings),
            DRAWS,
            initial_state=state,
            transform=lambda state, info: (state.position, info.num_integration_steps),
        )[1]

    return jax.vmap(chain)(jax.random.split(key, CHAINS))


def _measure(target: Target, program: Any, seed: int) -> tuple[float, float, float]:
    """Of the worst quantity: effective draws per 1,000 gradients and per second, and R-hat."""
    key, start = jax.random.key(seed), time.perf_counter()
    positions, gradients = jax.block_until_ready(program(key))
    seconds = time.perf_counter() - start
    data = arviz.convert_to_dataset(target.quantities(positions))
    effective = float(arviz.ess(data)["x"].min())
    rhat = float(arviz.rhat(data)["x"].max())
    return 1000 * effective / int(gradients.sum()), effective / seconds, rhat


def _compare(ours: Target, theirs: Target, rounds: int) -> list[str]:
    targets, key = (ours, theirs), jax.random.key(0)
    jobs = functools.partial(with_rgeo, ours), functools.partial(with_blackjax, theirs)
    programs, compiling = zip(*(compiled(jax.jit(job), key) for job in jobs), strict=True)
    found = [list(map(_measure, targets, programs, (seed, seed))) for seed in range(rounds)]
    per_gradient, per_second, rhats = np.transpose(found)
    return [
        "{:.1f} / {:.1f}".format(*np.median(per_gradient, 1)),
        "{:,.0f} / {:,.0f}".format(*np.median(per_second, 1)),
        ratio(*per_second),
        "{:.3f} / {:.3f}".format(*rhats.max(1)),
        "{:.0f} / {:.0f}".format(*compiling),
    ]

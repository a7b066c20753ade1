"""How long a mean of covariances takes to compile, beside the textbook's fixed-point iteration."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rgeo
from benchmarks.timing import compiled, ratio, table


def textbook_mean(points: Array) -> Array:
    def apply(f: Callable[[Array], Array], x: Array) -> Array:
        values, vectors = jnp.linalg.eigh(x)
        return vectors * f(values)[..., None, :] @ vectors.mT

    def step(_: int, x: Array) -> Array:
        root, whitener = apply(jnp.sqrt, x), apply(jax.lax.rsqrt, x)
        return root @ apply(jnp.exp, apply(jnp.log, whitener @ points @ whitener).mean(0)) @ root

    return jax.lax.fori_loop(0, 30, step, points.mean(0))


def report(rounds: int) -> str:
    samples = np.random.default_rng(0).normal(size=(10, 8, 30)).astype("f")
    points = samples @ samples.mT / 30
    means: list[Any] = [lambda x: rgeo.frechet_mean(rgeo.SPD(), x), textbook_mean]
    jobs = {
        "the mean of ten 8×8 covariances": means,
        "its gradient": [jax.grad(lambda x, mean=mean: mean(x).sum()) for mean in means],
    }

    def seconds(pair: list[Any]) -> tuple[float, ...]:
        jax.clear_caches()
        programs, times = zip(*(compiled(jax.jit(f), points) for f in pair), strict=True)
        np.testing.assert_allclose(programs[0](points), programs[1](points), atol=1e-3)
        return times

    rows = []
    for name, pair in jobs.items():
        ours, theirs = np.transpose([seconds(pair) for _ in range(rounds)])
        rows.append([name, f"{np.median(ours):.1f}", ratio(ours, theirs)])
    return table(["compiling", "seconds", "over the textbook's"], rows)

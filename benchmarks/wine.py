"""Bayesian PCA of scikit-learn's wine data, whose parameters' scales differ a thousandfold.

The model and priors are those of `examples/bayesian_pca.py`, on features divided by their standard
deviations, with an unknown mean in the data's own units under a flat prior.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_wine

import rgeo

MANIFOLDS = {"axes": rgeo.Stiefel(), "signal": rgeo.Positive(), "noise": rgeo.Positive()}
_DATA = load_wine().data
_COUNT, _SIZE = _DATA.shape
_MEAN, _UNITS, _COVARIANCE = _DATA.mean(0), _DATA.std(0), np.corrcoef(_DATA.T)
START = {
    "axes": np.eye(_SIZE, 2, dtype="f"),
    "signal": np.ones(2, "f"),
    "noise": np.ones((), "f"),
    "mean": _MEAN.astype("f"),
}
FLAT_START = START | {"signal": np.zeros(2, "f"), "noise": np.zeros((), "f")}


def logdensity(p: dict[str, jax.Array]) -> jax.Array:
    gap = (p["mean"] - _MEAN) / _UNITS
    scatter = _COVARIANCE + jnp.outer(gap, gap)
    along, totals = jnp.sum(p["axes"] * (scatter @ p["axes"]), 0), p["signal"] + p["noise"]
    inside = jnp.sum(jnp.log(totals) + along / totals)
    outside = (_SIZE - 2) * jnp.log(p["noise"]) + (jnp.trace(scatter) - along.sum()) / p["noise"]
    prior = -jnp.sum(jnp.log(jnp.append(p["signal"], p["noise"])) ** 2) / (2 * 3**2)
    return prior - _COUNT * (inside + outside) / 2


def from_flat(q: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """The variances from their logarithms, and the axes by Gram–Schmidt from any matrix."""
    first, second = q["axes"].T
    first /= jnp.linalg.norm(first)
    second -= (first @ second) * first
    axes = jnp.stack([first, second / jnp.linalg.norm(second)], 1)
    return q | {"axes": axes, "signal": jnp.exp(q["signal"]), "noise": jnp.exp(q["noise"])}


def flat_logdensity(q: dict[str, jax.Array]) -> jax.Array:
    """The same posterior for a sampler without manifolds: a normal matrix gives uniform axes."""
    return logdensity(from_flat(q)) - jnp.sum(q["axes"] ** 2) / 2


def identifiable(draws: dict[str, Any]) -> np.ndarray:
    """What the axes' signs and order leave alone: the mean, the variances and the covariance."""
    axes, signal = np.asarray(draws["axes"]), np.asarray(draws["signal"])
    covariance = (axes * signal[..., None, :]) @ axes.mT
    entries = covariance[..., *np.triu_indices(_SIZE)]
    return np.concatenate([draws["mean"], np.sort(signal), draws["noise"][..., None], entries], -1)


def identifiable_from_flat(draws: dict[str, jax.Array]) -> np.ndarray:
    return identifiable(jax.vmap(jax.vmap(from_flat))(draws))

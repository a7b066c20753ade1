"""Bayesian PCA of Fisher's irises: samples the principal axes, and plots how sure they are.

The model is x ~ N(0, W diag(signal) Wᵀ + noise I), with orthonormal W (Tipping and Bishop, 1999).
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_iris

import rgeo

MANIFOLDS = {"axes": rgeo.Stiefel(), "signal": rgeo.Positive(), "noise": rgeo.Positive()}


def main(out: Path = Path("out"), num_samples: int = 1000) -> None:
    iris = load_iris()
    data = iris.data - iris.data.mean(axis=0)
    covariance, size = data.T @ data / len(data), data.shape[1]

    def logdensity(p: dict[str, jax.Array]) -> jax.Array:
        along, totals = jnp.diag(p["axes"].T @ covariance @ p["axes"]), p["signal"] + p["noise"]
        inside = jnp.sum(jnp.log(totals) + along / totals)
        rest = np.trace(covariance) - along.sum()
        outside = (size - 2) * jnp.log(p["noise"]) + rest / p["noise"]
        # Relative to the manifolds' volumes: uniform axes, and log-normal variances.
        prior = -jnp.sum(jnp.log(jnp.append(p["signal"], p["noise"])) ** 2) / (2 * 3**2)
        return prior - len(data) * (inside + outside) / 2

    kernel = rgeo.mcmc.nuts(logdensity, MANIFOLDS)
    start = {"axes": jnp.eye(size, 2), "signal": jnp.ones(2), "noise": jnp.array(1.0)}
    run = rgeo.mcmc.sample(
        jax.random.key(0), kernel, start, num_samples, 500, num_chains=4, tune=True
    )
    print(run)

    # The model cannot tell an axis from its opposite, nor the two apart. So the run may warn that
    # its chains disagree about them, and they are lined up before they are compared.
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(covariance))
    axes, signal, noise = (np.concatenate(run.positions[name]) for name in MANIFOLDS)
    order = np.argsort(-signal)
    axes = np.take_along_axis(axes, order[:, None], -1)
    axes *= np.sign(np.sum(axes * vectors[:, :2], axis=1, keepdims=True))
    variances = np.take_along_axis(signal, order, -1) + noise[:, None]
    for i, draws in enumerate(variances.T):
        low, high = np.percentile(draws, [5, 95])
        print(f"variance along axis {i + 1}: {low:.3f} to {high:.3f} (plain PCA: {values[i]:.3f})")
        assert low < values[i] < high
    np.testing.assert_allclose(axes.mean(axis=0), vectors[:, :2], atol=0.03)
    draw(axes, variances, vectors, iris.feature_names, out / "bayesian_pca.png")


def draw(
    axes: np.ndarray, variances: np.ndarray, plain: np.ndarray, names: list[str], path: Path
) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for loadings, name in zip(axes.transpose(1, 2, 0), names, strict=True):
        left.scatter(*loadings, s=3, alpha=0.2, linewidths=0)
        left.annotate(
            name, loadings.mean(axis=1), (0, -36), textcoords="offset points", ha="center"
        )
    left.scatter(*plain[:, :2].T, c="black", marker="+", label="plain PCA")
    left.set(xlabel="first axis", ylabel="second axis", title="posterior of the loadings")
    left.margins(0.2, 0.15)
    left.legend()
    right.hist(
        variances, np.geomspace(0.1, 10, 120), histtype="stepfilled", label=["first", "second"]
    )
    right.set(
        xscale="log", xlabel="variance, cm²", title="posterior of the variance along each axis"
    )
    right.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    print(f"saved {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="default: out")
    main(parser.parse_args().out)

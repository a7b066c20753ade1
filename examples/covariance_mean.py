"""Averages covariance matrices on the SPD manifold, and checks the means with NumPy."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

import rgeo


def apply(f: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    """Applies `f` to the eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * f(values)[..., None, :] @ vectors.mT


def main() -> None:
    # Thirty estimates of one covariance, each from twelve samples.
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(30, 12, 4)) @ (np.eye(4) + rng.normal(size=(4, 4)) / 3)
    covariances = samples.mT @ samples / 12

    means = {"arithmetic": covariances.mean(axis=0)}
    for metric in ("affine", "log_euclidean"):
        means[metric] = np.asarray(rgeo.frechet_mean(rgeo.SPD(metric), jnp.asarray(covariances)))

    # The arithmetic mean inflates volume. The geometric ones keep it.
    print(f"mean log determinant of the inputs: {np.linalg.slogdet(covariances)[1].mean():.4f}")
    for name, mean in means.items():
        print(f"log determinant of the {name} mean: {np.linalg.slogdet(mean)[1]:.4f}")

    closed_form = apply(np.exp, apply(np.log, covariances).mean(axis=0))
    np.testing.assert_allclose(means["log_euclidean"], closed_form, atol=1e-5)
    # Seen from the affine mean, the inputs' logarithms cancel.
    whiten = apply(lambda values: values**-0.5, means["affine"].astype(float))
    np.testing.assert_allclose(
        apply(np.log, whiten @ covariances @ whiten).mean(axis=0), 0, atol=1e-5
    )


if __name__ == "__main__":
    main()

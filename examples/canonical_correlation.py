"""Canonical correlation analysis of the left and right halves of digits, checked against SciPy."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from matplotlib.figure import Figure

import digits
import rgeo

PAIRS, RIDGE = 4, 1e-3


def main(out: Path = Path("out")) -> None:
    train, held_out = (
        [half.reshape(len(half), -1) for half in np.split(data.images, 2, -1)]
        for data in digits.load()
    )
    covariance = np.cov(np.hstack(train).T) + RIDGE * np.eye(64)
    within, between = [covariance[:32, :32], covariance[32:, 32:]], covariance[:32, 32:]
    manifolds = {side: rgeo.GeneralizedStiefel(b) for side, b in enumerate(within)}

    def correlations(weights: list[jax.Array]) -> jax.Array:
        return jnp.diag(weights[0].T @ between @ weights[1])

    # Unequal weights put the pairs in order.
    start = [m.random(jax.random.key(side), (32, PAIRS)) for side, m in manifolds.items()]
    result = rgeo.minimize(lambda w: -correlations(w) @ np.arange(PAIRS, 0, -1), start, manifolds)

    blocks = scipy.linalg.block_diag(*within)
    expected = scipy.linalg.eigvalsh(covariance - blocks, blocks)[::-1][:PAIRS]
    with jax.default_matmul_precision("highest"):  # As in the solve. A GPU would keep 10 bits.
        found = np.asarray(correlations(result.x))
    print(result, f"\nrgeo:  {found}\nSciPy: {expected}")
    np.testing.assert_allclose(found, expected, atol=1e-5)

    figure = Figure(figsize=(11, 3), layout="constrained")
    left, right = (half @ np.asarray(w) for half, w in zip(held_out, result.x, strict=True))
    for axes, a, b in zip(figure.subplots(1, PAIRS), left.T, right.T, strict=True):
        axes.scatter(a, b, s=6, c=digits.load()[1].labels, cmap="tab10")
        title = f"held-out correlation {np.corrcoef(a, b)[0, 1]:.2f}"
        axes.set(xlabel="left half", ylabel="right half", title=title)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "canonical_correlation.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="default: out")
    main(parser.parse_args().out)

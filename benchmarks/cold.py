"""The first answer, in a fresh process with no cache on disk, beside Optimistix and SciPy.

The fit is a·exp(-b·t) + c to 30 values. Importing, and starting JAX's backend, are not counted.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.optimize

import rgeo
from benchmarks.timing import ratio, table

TIMES, START = np.linspace(0, 4, 30, dtype="float32"), np.array([1, 1, 0], "float32")


def _residuals(seed: int = 0, exp: Any = jnp.exp) -> Callable[..., Any]:
    noise = np.random.default_rng(seed).normal(0, 0.05, len(TIMES)).astype("float32")
    y = 3 * np.exp(-1.3 * TIMES) + 0.5 + noise
    return lambda p, *_: p[0] * exp(-p[1] * TIMES) + p[2] - y


def _cost(p: Any, *_: Any) -> Any:
    return jnp.sum(_residuals()(p) ** 2)


def _subspace() -> Any:
    a = np.random.default_rng(0).normal(size=(30, 30)).astype("float32")
    start = np.eye(30, 3, dtype="float32")
    return rgeo.minimize(lambda x: -jnp.trace(x.T @ (a + a.T) @ x), start, rgeo.Grassmann())


def _leaves(count: int) -> Any:
    weights, start = np.array([1, 2, 3], "f"), [np.array([0.6, 0.48, 0.64], "f")] * count
    return rgeo.minimize(lambda p: sum(x**2 @ weights for x in p), start, rgeo.Sphere())


FIRST_CALLS: dict[str, Callable[[], Any]] = {
    "least_squares": lambda: rgeo.least_squares(_residuals(), START),
    "minimize": lambda: rgeo.minimize(_cost, START),
    "Grassmann": _subspace,
    "5 leaves": lambda: _leaves(5),
    "50 leaves": lambda: _leaves(50),
    "Optimistix LM": lambda: optimistix.least_squares(
        _residuals(), optimistix.LevenbergMarquardt(1e-5, 1e-5), START, throw=False
    ),
    "Optimistix BFGS": lambda: optimistix.minimise(
        _cost, optimistix.BFGS(1e-5, 1e-5), START, throw=False
    ),
}
ROWS = [
    ("the first `least_squares`", "least_squares", "Optimistix LM"),
    ("the first `minimize`", "minimize", "Optimistix BFGS"),
    ("the first `minimize` on Grassmann 30×3", "Grassmann", "Optimistix BFGS"),
    ("the first `minimize` of 50 unit vectors as leaves", "50 leaves", "5 leaves"),
    ("a later `least_squares`, of a new lambda", "later", "SciPy"),
]


def _seconds(f: Callable[..., Any], *args: Any) -> float:
    began = time.perf_counter()
    result = jax.block_until_ready(f(*args))
    taken = time.perf_counter() - began
    assert getattr(result, "success", True), result
    return taken


def _fresh(name: str) -> float:
    command = [sys.executable, "-m", "benchmarks.cold", name]
    return float(subprocess.run(command, capture_output=True, check=True, text=True).stdout)


def report(rounds: int) -> str:
    firsts = np.array([list(map(_fresh, FIRST_CALLS)) for _ in range(min(rounds, 3))])
    later = [
        (
            _seconds(rgeo.least_squares, _residuals(seed), START),
            _seconds(scipy.optimize.least_squares, _residuals(seed, np.exp), np.float64(START)),
        )
        for seed in range(21)
    ][1:]
    seconds = dict(
        zip([*FIRST_CALLS, "later", "SciPy"], [*firsts.T, *np.transpose(later)], strict=True)
    )
    rows = [
        [
            title,
            f"{np.median(seconds[ours]):.3g}",
            f"{np.median(seconds[peer]):.3g} ({peer})",
            ratio(seconds[ours], seconds[peer]),
        ]
        for title, ours, peer in ROWS
    ]
    return table(["call", "rgeo s", "beside, s", "ratio"], rows)


if __name__ == "__main__":
    jax.jit(lambda x: x + 1)(0.0).block_until_ready()
    print(_seconds(FIRST_CALLS[sys.argv[1]]))

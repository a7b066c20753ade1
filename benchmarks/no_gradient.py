"""Evaluations that solvers without derivatives need to fit a rotation, beside pymanopt's.

The cost is the sum of absolute errors over 30 points, a fifth of which are wrong. A run counts the
evaluations until it is within 1e-4 of the cost of the true rotation, from ten random problems.
pymanopt's own logarithms and centroids would take hours over that many, so it is lent rgeo's.
"""

import contextlib
from typing import Any
from unittest import mock

import jax
import numpy as np
import pymanopt
from pymanopt.optimizers.nelder_mead import compute_centroid
from scipy.stats import special_ortho_group

import rgeo
from benchmarks.timing import table

RUNS, ACCURACY, MOST = 10, 1e-4, 5_000
ROTATIONS = rgeo.SpecialOrthogonal()
_mean = jax.jit(lambda points: rgeo.frechet_mean(ROTATIONS, points))


class Rotations(pymanopt.manifolds.SpecialOrthogonalGroup):
    def log(self, point_a: Any, point_b: Any) -> np.ndarray:
        return point_a.T @ np.asarray(ROTATIONS.log(point_a, point_b))


def centroid(manifold: Any, points: list[np.ndarray]) -> np.ndarray:
    mean = np.asarray(_mean(np.stack(points)))
    return mean if np.isfinite(mean).all() else compute_centroid(manifold, points)


def cost(rotation: Any, points: Any, seen: Any) -> Any:
    return abs(points @ rotation - seen).sum()


def problem(size: int, seed: int) -> tuple[tuple[np.ndarray, np.ndarray], float]:
    """The data, and the value to reach."""
    rng = np.random.default_rng(seed)
    truth, points = special_ortho_group.rvs(size, random_state=rng), rng.normal(size=(30, size))
    seen = np.vstack([rng.normal(size=(6, size)), points[6:] @ truth])
    return (points, seen), cost(truth, points, seen) + ACCURACY


def ours(size: int) -> list[float]:
    population = 4 + int(3 * np.log(size * (size - 1) / 2))

    @jax.jit
    def solve(data: Any) -> Any:
        method, steps = rgeo.solvers.CMAES(), MOST // population
        return rgeo.minimize(cost, np.eye(size), ROTATIONS, method, steps, args=data, history=True)

    counts = []
    for data, goal in (problem(size, seed) for seed in range(RUNS)):
        result = solve(data)
        reached = np.flatnonzero(result.history.value <= goal)
        counts.append(reached[0] * result.evals / result.steps if len(reached) else np.inf)
    return counts


def theirs(method: Any, size: int, seed: int) -> float:
    (data, goal), values = problem(size, seed), []
    manifold = Rotations(size)

    @pymanopt.function.numpy(manifold)
    def counted(rotation: np.ndarray) -> float:
        values.append(cost(rotation, *data))
        if values[-1] <= goal:
            raise StopIteration
        return values[-1]

    np.random.seed(seed)
    lent = mock.patch("pymanopt.optimizers.nelder_mead.compute_centroid", centroid)
    with lent, contextlib.suppress(StopIteration):
        optimizer = method(max_cost_evaluations=MOST, max_iterations=MOST, verbosity=0)
        optimizer.run(pymanopt.Problem(manifold, counted))
    return len(values) if values[-1] <= goal else np.inf


@jax.enable_x64(True)
def report(rounds: int) -> str:
    methods, rows = (pymanopt.optimizers.NelderMead, pymanopt.optimizers.ParticleSwarm), []
    for size in (3, 5):
        peers = [[theirs(method, size, seed) for seed in range(RUNS)] for method in methods]
        counts = np.array([ours(size), *peers], float)
        cells = [f"{np.median(c):,.0f} ({np.isfinite(c).sum()} of {RUNS})" for c in counts]
        rows.append([f"{size}×{size}", *(cell.replace("inf", "none") for cell in cells)])
    return table(["rotation", '"cma_es"', *(method.__name__ for method in methods)], rows)

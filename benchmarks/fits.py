"""10,000 small curve fits in float64: one `vmap` beside a loop over SciPy's `least_squares`.

Each fits a·exp(-b·t) + c to 20 noisy values, from one start. SciPy runs once as it comes and once
at its quickest. Every fit of rgeo's must succeed and be no worse.
"""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import rgeo
from benchmarks.timing import Contender, compiled, race, table

COUNT, TIMES, START = 10_000, np.linspace(0, 4, 20), np.array([1.0, 1.0, 0.0])


def residuals(p: Any, y: Any, exp: Any = np.exp) -> Any:
    return p[0] * exp(-p[1] * TIMES) + p[2] - y


def jacobian(p: np.ndarray, y: np.ndarray) -> np.ndarray:
    decay = np.exp(-p[1] * TIMES)
    return np.array([decay, -p[0] * TIMES * decay, np.ones_like(decay)]).T


@jax.enable_x64(True)
def report(rounds: int) -> str:
    rng = np.random.default_rng(0)
    truths = rng.uniform([1, 0.5, -1], [5, 2, 1], (COUNT, 3))
    data = np.array([residuals(p, rng.normal(0, 0.05, len(TIMES))) for p in truths])

    def fit(y: jax.Array) -> rgeo.solvers.Result:
        return rgeo.least_squares(residuals, jnp.asarray(START), {}, args=(y, jnp.exp))

    given = jnp.asarray(data)
    program, compiling = compiled(jax.jit(jax.vmap(fit)), given)
    ours = race({"rgeo": Contender(lambda: jax.block_until_ready(program(given)))}, rounds)
    seconds, result, rows = np.median(ours["rgeo"]), program(given), []
    for name, options in {
        "its defaults": {},
        "MINPACK, with the Jacobian": {"jac": jacobian, "method": "lm"},
    }.items():
        began = time.perf_counter()
        fits = [scipy.optimize.least_squares(residuals, START, args=(y,), **options) for y in data]
        taken = time.perf_counter() - began
        assert np.all(
            result.success & (result.value <= np.array([f.cost for f in fits]) * (1 + 1e-9))
        )
        figures = f"{seconds:.3f}", f"{taken:.1f}", f"{taken / seconds:.0f}×", f"{compiling:.1f}"
        rows.append([name, *figures])
    return table(["SciPy with", "rgeo s", "SciPy s", "speed-up", "compile s"], rows)

"""The parts of hyperbolic and SPD networks: a value and its gradient, beside the textbook's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rgeo
from benchmarks import textbook
from benchmarks.operations import HEADER, MODELS, ROWS, WIDTH, beside_textbook, cells, sample_arrays
from benchmarks.timing import race, table
from rgeo import distributions, linalg

MATRICES = 256, 32, 32
MATRIX_FUNCTIONS: dict[str, tuple[Any, Any]] = {
    "sqrtm": (linalg.sqrtm, jnp.sqrt),
    "inv_sqrtm": (linalg.inv_sqrtm, jax.lax.rsqrt),
    "logm": (linalg.logm, jnp.log),
    "expm": (linalg.expm, jnp.exp),
    "powm": (partial(linalg.powm, p=0.3), lambda a: a**0.3),
    "clip_eigenvalues": (partial(linalg.clip_eigenvalues, min=0.5), partial(jnp.maximum, 0.5)),
}
# An operation's name and setting, and then the arguments of `beside_textbook`.
Cases = Iterator[tuple[Any, ...]]


def report(rounds: int, chosen: Callable[[str, str], bool] = lambda *_: True) -> str:
    rows = []
    for name, label, *case in (*_on_matrices(), *_on_hyperbolic_rows(), *_on_spheres()):
        if chosen(name, label):
            field = beside_textbook(*case)
            rows.append([name, label, *cells(field, race(field, rounds))])
    header, *rows = (row[:4] + row[5:] for row in [HEADER, *rows])  # geoopt has few of these.
    return table(header, rows)


def _on_matrices() -> Cases:
    count, size, _ = MATRICES
    samples = np.random.default_rng(0).standard_normal((count, size, 4 * size), np.float32)
    x = samples @ samples.mT / (4 * size)
    for name, (ours, scalar) in MATRIX_FUNCTIONS.items():
        yield name, "", ours, partial(textbook.map_eigenvalues, scalar), [x]
    units = np.geomspace(1, 30, size, dtype=np.float32)
    plain = partial(textbook.map_eigenvalues, jnp.log)
    yield "logm", "unlike units", linalg.logm, plain, [x * np.outer(units, units)]


def _on_hyperbolic_rows() -> Cases:
    for label in ("ball", "Lorentz"):
        ours: Any
        ours, plain, _ = MODELS[label]
        arrays = sample_arrays(ours, ROWS, WIDTH)
        x, y = arrays["x"], arrays["y"]
        yield "cone_angle", label, ours.cone_angle, plain.cone_angle, [x, y]
        yield "cone_aperture", label, ours.cone_aperture, plain.cone_aperture, [x]
        densities = (
            partial(distributions.wrapped_normal_log_prob, ours),
            partial(textbook.wrapped_normal_log_prob, plain),
        )
        yield "wrapped_normal_log_prob", label, *densities, [x, arrays["factor"], y]

        def in_columns(x: jax.Array, y: jax.Array, plain: Any = plain) -> jax.Array:
            return plain.dist(x.T, y.T)

        yield "Transposed dist", label, rgeo.Transposed(ours, -2).dist, in_columns, [x.T, y.T]


def _on_spheres() -> Cases:
    arrays, key = sample_arrays(rgeo.Sphere(), ROWS, WIDTH), jax.random.key(0)
    mean, kappa = arrays["x"], 50 * arrays["factor"]
    densities = distributions.von_mises_fisher_log_prob, textbook.von_mises_fisher_log_prob
    yield "von_mises_fisher_log_prob", "", *densities, [mean, kappa, arrays["y"]]
    draws = partial(distributions.von_mises_fisher, key), partial(textbook.von_mises_fisher, key)
    yield "von_mises_fisher", "", *draws, [mean, kappa], lambda x: np.mean(np.sum(x * mean, -1))

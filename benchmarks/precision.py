"""Measures `dist`, `exp` and `log` against mpmath. Run `python -m benchmarks.precision`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import mpmath as mp
import numpy as np

import rgeo
from benchmarks import references as exact
from benchmarks.timing import table

SEPARATIONS = (1e-6, 1e-3, 1.0)
SAMPLES = 4


class Case(NamedTuple):
    """`reaches` are distances from the origin; `None` stands for `manifold.random`."""

    manifold: rgeo.Manifold
    shape: tuple[int, ...]
    reference: Callable[[], exact.Reference]
    reaches: tuple[float | None, ...] = (None,)
    dtype: type | None = None


_SQUARE, _HYPERBOLIC = (3, 3), (1.0, 4.0, 8.0, 12.0, 20.0, 30.0)
CASES = {
    "Euclidean": Case(rgeo.Euclidean(ndim=1), (3,), lambda: exact.FLAT),
    "Sphere": Case(rgeo.Sphere(), (4,), exact.sphere),
    "PoincareBall": Case(rgeo.PoincareBall(), (3,), lambda: exact.stereographic(-1), _HYPERBOLIC),
    "Lorentz": Case(rgeo.Lorentz(), (4,), lambda: exact.lorentz(1), _HYPERBOLIC),
    "Stereographic, k = -1": Case(
        rgeo.Stereographic(-1.0), (3,), lambda: exact.stereographic(-1), _HYPERBOLIC
    ),
    "Stereographic, k = 1": Case(rgeo.Stereographic(1.0), (3,), lambda: exact.stereographic(1)),
    "Stiefel": Case(rgeo.Stiefel(), (5, 2), lambda: exact.stiefel(False)),
    "Stiefel, canonical": Case(rgeo.Stiefel("canonical"), (5, 2), lambda: exact.stiefel(True)),
    "Grassmann": Case(rgeo.Grassmann(), (5, 2), exact.grassmann),
    "SpecialOrthogonal": Case(rgeo.SpecialOrthogonal(), (4, 4), exact.rotations),
    "SPD, affine": Case(rgeo.SPD(), _SQUARE, lambda: exact.AFFINE, (1.0, 4.0, 8.0, 16.0)),
    "SPD, log_euclidean": Case(
        rgeo.SPD("log_euclidean"), _SQUARE, lambda: exact.LOG_EUCLIDEAN, (1.0, 4.0, 8.0, 16.0)
    ),
    "SPD, log_cholesky": Case(
        rgeo.SPD("log_cholesky"), _SQUARE, lambda: exact.LOG_CHOLESKY, (1.0, 4.0, 8.0, 16.0)
    ),
    "SPD, bures_wasserstein": Case(
        rgeo.SPD("bures_wasserstein"), _SQUARE, exact.bures_wasserstein, (1.0, 4.0, 8.0, 16.0)
    ),
    "SPD, stein": Case(rgeo.SPD("stein"), _SQUARE, lambda: exact.STEIN, (1.0, 4.0, 8.0, 16.0)),
    "SPD, affine, Hermitian": Case(
        rgeo.SPD(), _SQUARE, lambda: exact.AFFINE, (1.0, 4.0, 8.0, 16.0), complex
    ),
    "FixedRankPSD": Case(rgeo.FixedRankPSD(), (5, 2), exact.fixed_rank_psd),
    "Correlation": Case(rgeo.Correlation(), (4, 4), exact.correlation),
    "Symmetric": Case(rgeo.Symmetric(), _SQUARE, lambda: exact.FLAT),
    "Skew": Case(rgeo.Skew(), _SQUARE, lambda: exact.FLAT),
    "SpecialLinear": Case(rgeo.SpecialLinear(), _SQUARE, exact.special_linear, (1.0, 4.0, 8.0)),
    "BoundedSpectrum": Case(
        rgeo.BoundedSpectrum(0.5, 1.5), (4, 3), lambda: exact.bounded_spectrum(0.5, 1.5)
    ),
    "Positive": Case(rgeo.Positive(), (), lambda: exact.POSITIVE),
    "Simplex": Case(rgeo.Simplex(), (4,), exact.simplex),
    "SiegelUpperHalf": Case(
        rgeo.SiegelUpperHalf(), (2, 2), exact.siegel_upper_half, (1.0, 4.0, 8.0)
    ),
    "SiegelDisk": Case(rgeo.SiegelDisk(), (2, 2), exact.siegel_disk, (1.0, 4.0, 8.0)),
}


def errors(
    case: Case, dtype: str, reach: float | None, separation: float, seed: int
) -> list[float]:
    """The errors of `dist`, `exp` and `log`, relative to the true separation; NaN if unmeasured.

    The references get the same rounded inputs as rgeo does. Needs x64.
    """
    m = case.manifold
    step = m.retract if isinstance(m, rgeo.BoundedSpectrum) else m.exp
    x, u = _sample(case, reach, separation, seed)
    kind = np.promote_types(dtype, "complex64") if np.iscomplexobj(x) else dtype
    x, u, y = (a.astype(kind) for a in (x, u, step(x, u)))
    found = [np.nan] * 3
    with mp.workdps(exact.DIGITS):
        reference = case.reference()
        start, end = (reference.snap(exact.to_matrix(point)) for point in (x, y))
        if np.array_equal(x, y):
            return found
        target, reached = reference.exp(start, exact.to_matrix(u)), exact.to_matrix(step(x, u))
        if reference.dist is None:
            found[1] = exact.size(reached - target) / exact.size(exact.to_matrix(u))
        else:
            found[0] = abs(float(m.dist(x, y)) / reference.dist(start, end) - 1)
            found[1] = (
                abs(reference.dist(reference.snap(reached), reference.snap(target))) / separation
            )
        if reference.log is not None:
            true = reference.log(start, end)
            found[2] = exact.size(exact.to_matrix(m.log(x, y)) - true) / exact.size(true)
    return [float(error) for error in found]


def _sample(
    case: Case, reach: float | None, separation: float, seed: int
) -> tuple[jax.Array, jax.Array]:
    def heading(m: rgeo.Manifold, key: jax.Array, x: jax.Array) -> jax.Array:
        u = m.random_tangent(key, x)
        return u / m.norm(x, u)

    m, (first, second) = case.manifold, jax.random.split(jax.random.key(seed))
    if reach is None:
        x = m.random(first, case.shape, case.dtype)
    else:
        # All SPD metrics get the same points, placed by the affine one.
        placer = rgeo.SPD() if isinstance(m, rgeo.SPD) else m
        origin = m.origin(case.shape, case.dtype)
        x = placer.exp(origin, reach * heading(placer, first, origin))
    return x, separation * heading(m, second, x)


def _cell(case: Case, dtype: str, reach: float | None, separation: float) -> str:
    if dtype == "float32" and reach is not None and reach > 12:
        return ""
    samples = np.array([errors(case, dtype, reach, separation, seed) for seed in range(SAMPLES)])
    worst = np.fmax.reduce(samples)
    return " ".join(
        "·" if np.isnan(e) else str(int(np.clip(-np.log10(e + 1e-99), 0, 16))) for e in worst
    )


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    columns = [
        (dtype, separation) for dtype in ("float32", "float64") for separation in SEPARATIONS
    ]
    rows = [
        [
            name,
            "" if reach is None else f"{reach:g}",
            *(_cell(case, d, reach, s) for d, s in columns),
        ]
        for name, case in CASES.items()
        for reach in case.reaches
    ]
    print(table(["manifold", "from origin", *(f"{d}, {s:g}" for d, s in columns)], rows))


if __name__ == "__main__":
    main()

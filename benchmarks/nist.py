"""The solvers' verdicts on NIST's 27 nonlinear regression problems, from both of their starts.

A run is solved if its sum of squares is within 1% of the certified one, plus rounding. It is a
false success if it reports success unsolved, while moving no parameter by more than 1%, along a
coordinate or the Gauss-Newton direction, still lowers the value by over 1e-4 of itself.

    python -m benchmarks.nist FOLDER
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import rgeo
from benchmarks.timing import table

METHODS = ("least_squares", "trust_region", "lbfgs", "cg", "nesterov", "gd")
# What rounding may add to a sum of squares, as a share of the sum of the squared data.
ROUNDING = {"float64": 1e-20, "float32": 1e-12}


def _rational(b: Any, x: Any) -> Any:
    top, bottom = jnp.split(b, [len(b) // 2 + 1])
    return jnp.polyval(top[::-1], x) / (1 + x * jnp.polyval(bottom[::-1], x))


def _cycles(b: Any, x: Any) -> Any:
    waves = (12, b[1], b[2]), b[3:6], b[6:9]
    turn = 2 * np.pi * x
    return b[0] + sum(c * jnp.cos(turn / t) + s * jnp.sin(turn / t) for t, c, s in waves)


def _peaks(b: Any, x: Any) -> Any:
    peaks = (size * jnp.exp(-(((x - at) / width) ** 2)) for size, at, width in (b[2:5], b[5:8]))
    return b[0] * jnp.exp(-b[1] * x) + sum(peaks)


MODELS: dict[str, Callable[..., Any]] = {
    "bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "boxbod misra1a": lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)),
    "chwirut1 chwirut2": lambda b, x: jnp.exp(-b[0] * x) / (b[1] + b[2] * x),
    "danwood": lambda b, x: b[0] * x ** b[1],
    "enso": _cycles,
    "eckerle4": lambda b, x: b[0] / b[1] * jnp.exp(-(((x - b[2]) / b[1]) ** 2) / 2),
    "gauss1 gauss2 gauss3": _peaks,
    "hahn1 kirby2 thurber": _rational,
    "lanczos1 lanczos2 lanczos3": lambda b, x: sum(
        b[i] * jnp.exp(-b[i + 1] * x) for i in (0, 2, 4)
    ),
    "mgh09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "mgh10": lambda b, x: b[0] * jnp.exp(b[1] / (x + b[2])),
    "mgh17": lambda b, x: b[0] + b[1] * jnp.exp(-x * b[3]) + b[2] * jnp.exp(-x * b[4]),
    "misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "nelson": lambda b, x, z: b[0] - b[1] * x * jnp.exp(-b[2] * z),
    "rat42": lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x)),
    "rat43": lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "roszman1": lambda b, x: b[0] - b[1] * x - jnp.arctan(b[2] / (x - b[3])) / np.pi,
}


class Regression(NamedTuple):
    """`data` has the response in its first row and the predictors in the others."""

    name: str
    model: Callable[..., Any]
    starts: np.ndarray
    data: np.ndarray
    certified: float
    parameters: np.ndarray
    deviations: np.ndarray

    def residuals(self, b: Any, data: Any) -> Any:
        return self.model(b, *data[1:]) - data[0]


def read(folder: Path) -> list[Regression]:
    files = {path.stem.lower(): path for path in folder.iterdir() if path.suffix.lower() == ".dat"}
    models = {name: model for names, model in MODELS.items() for name in names.split()}
    if missing := sorted(models.keys() - files.keys()):
        raise SystemExit(f"{folder} has no .dat file for {', '.join(missing)}.")
    return [_read(name, model, files[name].read_text()) for name, model in models.items()]


def _read(name: str, model: Callable[..., Any], text: str) -> Regression:
    columns = np.array(re.findall(r"(?m)^\s*b\d+ *=" + r" *(\S+)" * 4, text), float).T
    certified = float(text.split("Residual Sum of Squares:")[1].split()[0])
    data = np.loadtxt(text.split("Data:")[-1].splitlines()[1:]).T
    if name == "nelson":
        data[0] = np.log(data[0])
    return Regression(name, model, columns[:2], data, certified, *columns[2:])


def run(problem: Regression, method: str, dtype: str) -> list[Any]:
    """The results from both starts."""

    def solve(start: Any, data: Any) -> Any:
        if method == "least_squares":
            return rgeo.least_squares(problem.residuals, start, {}, args=(data,))
        return rgeo.minimize(lambda b: jnp.sum(problem.residuals(b, data) ** 2), start, {}, method)

    with jax.enable_x64(dtype == "float64"):
        return [solve(start.astype(dtype), problem.data.astype(dtype)) for start in problem.starts]


@jax.enable_x64(True)
def judge(problem: Regression, x: Any, success: bool, dtype: str) -> tuple[bool, bool, bool]:
    """Whether a run is solved, whether it is also a success, and whether it is a false one."""
    x, residuals = np.asarray(x, float), jax.jit(lambda b: problem.residuals(b, problem.data))

    def value(b: np.ndarray) -> float:
        return np.sum(np.square(residuals(b)))

    most = 1.01 * problem.certified + ROUNDING[dtype] * np.sum(problem.data[0] ** 2)
    if (solved := value(x) <= most) or not success:
        return solved, solved and success, False
    jacobian = np.nan_to_num(jax.jacfwd(residuals)(x) * x)
    newton = np.linalg.lstsq(jacobian, residuals(x))[0]
    ways = [*np.eye(len(x)), newton / max(np.abs(newton).max(), 1e-300)]
    shares = [sign * 0.01 / 2**i for sign in (1, -1) for i in range(24)]
    lowest = np.nanmin([value(x * (1 + share * way)) for way in ways for share in shares])
    return False, False, lowest < (1 - 1e-4) * value(x)


def tally(problems: list[Regression], method: str, dtype: str) -> list[str]:
    verdicts = []
    for problem in problems:
        results = _scipy(problem) if method == "SciPy" else run(problem, method, dtype)
        verdicts += [judge(problem, r.x, bool(r.success), dtype) for r in results]
    return list(map(str, np.sum(verdicts, 0)))


@jax.enable_x64(True)
def _scipy(problem: Regression) -> list[Any]:
    residuals = jax.jit(lambda b: problem.residuals(b, problem.data))
    jacobian = jax.jit(jax.jacfwd(residuals))
    return [
        scipy.optimize.least_squares(lambda b: np.array(residuals(b)), start, jacobian)
        for start in problem.starts
    ]


@jax.enable_x64(True)
def deviation_error(problem: Regression) -> float:
    """The largest relative error of the standard deviations, at the certified parameters."""
    found = rgeo.solvers.covariance(
        problem.residuals, problem.parameters, args=(problem.data,), absolute_sigma=True
    )
    # Lanczos1's residuals are smaller than the rounding of its certified parameters.
    variance = problem.certified / (problem.data.shape[1] - len(problem.parameters))
    return float(np.max(np.abs(np.sqrt(variance * np.diag(found)) / problem.deviations - 1)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nist", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NIST's .dat files")
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    args = parser.parse_args()
    problems = read(args.folder)
    print(f"standard deviations: within {max(map(deviation_error, problems)):.1g}\n")
    header = ["method", "dtype", "solved, of 54", "of those, reported so", "false successes"]
    print(table(header, [["SciPy", "float64", *tally(problems, "SciPy", "float64")]]), flush=True)
    for method in args.method or METHODS:
        for dtype in ROUNDING:
            print(f"| {' | '.join([method, dtype, *tally(problems, method, dtype)])} |", flush=True)


if __name__ == "__main__":
    main()

"""One whole step on a given gradient, beside geoopt, hyperbolix and plain optax."""

from pathlib import Path

import geoopt
import jax
import numpy as np
import optax
from matplotlib.figure import Figure

import rgeo
from benchmarks import contenders
from benchmarks.contenders import MOMENTUM, Case
from benchmarks.timing import race, ratio, table

LEARNING_RATE = 1e-3
CASES = {
    "sphere rows": Case((100_000, 64), rgeo.Sphere(), geoopt.Sphere),
    "ball rows": Case((100_000, 32), rgeo.PoincareBall(), geoopt.PoincareBall, "Poincare"),
    "Lorentz rows": Case((100_000, 33), rgeo.Lorentz(), geoopt.Lorentz, "Hyperboloid"),
    "tall Stiefel": Case((1024, 128), rgeo.Stiefel(), geoopt.EuclideanStiefel),
    "square Stiefel": Case((256, 256), rgeo.Stiefel(), geoopt.EuclideanStiefel),
    "small frames": Case((10_000, 3, 3), rgeo.Stiefel(), geoopt.EuclideanStiefel),
    "canonical Stiefel": Case((1024, 32), rgeo.Stiefel("canonical"), geoopt.CanonicalStiefel),
    "SPD batch": Case((256, 16, 16), rgeo.SPD(), geoopt.SymmetricPositiveDefinite),
}
# These run by default only on an accelerator.
LARGE = {
    "large sphere rows": CASES["sphere rows"]._replace(shape=(1_000_000, 128)),
    "large ball rows": CASES["ball rows"]._replace(shape=(1_000_000, 128)),
    "large Lorentz rows": CASES["Lorentz rows"]._replace(shape=(1_000_000, 128)),
    "large Stiefel": CASES["tall Stiefel"]._replace(shape=(4096, 1024)),
    "large SPD batch": CASES["SPD batch"]._replace(shape=(4096, 32, 32)),
}
# geoopt has no AdamW, so its Adam stands in.
OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "adam": ("adam", {}),
    "adamw": ("adamw", {}),
    "momentum": ("sgd", {"momentum": MOMENTUM}),
}
Seconds = dict[str, np.ndarray]


def report(
    names: list[str], optimizer: str, rounds: int, rate: float, eager: bool, chart: Path | None
) -> str:
    header = [optimizer, "shape", "rgeo ms", "over geoopt", "over its best", "over hyperbolix"]
    header += ["time over optax", "additive over optax", "temporaries", "compile s"]
    rows, speed_ups = [], {}
    for name in names:
        case = (CASES | LARGE)[name]
        seconds, rest = _measure(case, optimizer, rounds, rate, eager)
        best = np.zeros(0) if eager else _best(seconds, "geoopt")
        peers = seconds["geoopt"], best, _best(seconds, "hyperbolix")
        shown = peers[: 1 if eager else 2]
        speed_ups[name] = [float(np.median(peer / seconds["rgeo"])) for peer in shown]
        row = [name, "×".join(map(str, case.shape)), f"{1e3 * np.median(seconds['rgeo']):.2f}"]
        row += [ratio(peer, seconds["rgeo"]) if peer.size else "" for peer in peers]
        row += [ratio(seconds[form], seconds["optax"]) for form in ("rgeo", "additive")]
        rows.append([*row, *rest])
    means = np.exp(np.mean(np.log(list(speed_ups.values())), 0))
    last = ["geometric mean", "", "", *(f"{mean:.1f}×" for mean in means)]
    rows.append(last + [""] * (len(header) - len(last)))
    if chart:
        _draw(speed_ups, optimizer, chart)
    filled = [i for i in range(len(header)) if any(row[i] for row in rows)]
    return table([header[i] for i in filled], [[row[i] for i in filled] for row in rows])


def _measure(
    case: Case, optimizer: str, rounds: int, rate: float, eager: bool
) -> tuple[Seconds, list[str]]:
    x, grad = case.arrays()
    if optimizer == "momentum":  # So that a step comes to be as long as Adam's.
        rate *= (1 - MOMENTUM) / float(
            np.prod([x.shape[i] for i in case.manifold.point_axes])
        ) ** 0.5
    name, options = OPTIMIZERS[optimizer]
    tx = getattr(rgeo, name)(rate, case.manifold, **options)
    plain, adding = getattr(optax, name)(rate, **options), rgeo.as_additive(tx, case.manifold)
    given, ours = (case, optimizer, rate, x, grad), contenders.ours(case.manifold, tx, x, grad)
    field = {
        "rgeo": ours,
        "additive": contenders.additive(adding, case.manifold, x, grad),
        "optax": contenders.additive(plain, rgeo.Euclidean(), x, grad),
        "geoopt": contenders.of_geoopt(*given, "eager"),
        "geoopt, whole": None if eager else contenders.of_geoopt(*given, "whole step"),
        "geoopt, methods": None if eager else contenders.of_geoopt(*given, "methods"),
        "hyperbolix": contenders.of_hyperbolix(*given, use_expmap=True),
        "hyperbolix, retracting": contenders.of_hyperbolix(*given, use_expmap=False),
    }
    seconds = race({name: found for name, found in field.items() if found}, rounds)
    return seconds, [f"{ours.temporaries / x.nbytes:.1f}", f"{ours.compile_seconds:.1f}"]


def _best(seconds: Seconds, library: str) -> np.ndarray:
    forms = [times for name, times in seconds.items() if name.startswith(library)]
    return min(forms, key=lambda times: float(np.median(times)), default=np.zeros(0))


def _draw(speed_ups: dict[str, list[float]], optimizer: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(speed_ups))
    labels = "eager geoopt", "geoopt's best, with torch.compile where it wins"
    series = np.transpose(list(speed_ups.values()))
    for i, lengths in enumerate(series):
        heights = places + 0.4 * i - 0.2 * (len(series) - 1)
        axes.bar_label(axes.barh(heights, lengths, 0.4, label=labels[i]), fmt="%.1f×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, list(speed_ups))
    axes.set(
        xscale="log",
        xlim=(0.5, 150),
        xlabel=f"rgeo's speed-up: {optimizer}, {jax.default_backend()}",
    )
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)

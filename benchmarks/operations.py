"""Geometry in a loss: one operation's value and gradient, beside the textbook's and geoopt's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import geoopt
import jax
import jax.numpy as jnp
import numpy as np
import torch

import rgeo
from benchmarks import textbook
from benchmarks.timing import Contender, compiled, race, ratio, table

ROWS, WIDTH = 50_000, 32


class Model(NamedTuple):
    ours: rgeo.Manifold
    textbook: Any
    geoopt: Callable[[], Any]


MODELS = {
    "sphere": Model(rgeo.Sphere(), textbook.Sphere(), geoopt.Sphere),
    "ball": Model(rgeo.PoincareBall(), textbook.Ball(), geoopt.PoincareBall),
    "Lorentz": Model(rgeo.Lorentz(), textbook.Lorentz(), geoopt.Lorentz),
    "k = -1": Model(rgeo.Stereographic(-1.0), textbook.Ball(), lambda: geoopt.Stereographic(-1.0)),
    "k = 1": Model(
        rgeo.Stereographic(1.0), textbook.Ball(-1.0, True), lambda: geoopt.Stereographic(1.0)
    ),
}
# Each operation's arguments, and geoopt's name for it. Its transp projects on the sphere, and is
# parallel transport on the others.
ROW_OPERATIONS = {
    "dist": ("x y", "dist"),
    "squared_dist": ("x y", "dist2"),
    "exp": ("x u", "expmap"),
    "log": ("x y", "logmap"),
    "exp_origin": ("w", "expmap0"),
    "log_origin": ("x", "logmap0"),
    "transport": ("x y u", "transp"),
    "parallel_transport": ("x y u", "transp"),
    "mobius_add": ("x y", "mobius_add"),
    "mobius_scale": ("x factor", "mobius_scalar_mul"),
    "mobius_matvec": ("x matrix", "mobius_matvec"),
    "gyration": ("x y u", "gyration"),
}
# The sizes of the two sets and of a point.
SET_OPERATIONS = {
    "pairwise_dist": (1024, 1024, 128),
    "hyperplane_dist": (128, 1000, 128),
    "midpoint": (512, 512, 64),
}
HEADER = ["operation", "model", "rgeo ms", "time over textbook", "speed-up over geoopt"]
HEADER += ["compile s", "compile over textbook", "temporaries MB, rgeo / textbook"]


def report(rounds: int, chosen: Callable[[str, str], bool] = lambda *_: True) -> str:
    rows, ratios = [], []
    for name in ROW_OPERATIONS | SET_OPERATIONS:
        for label, model in MODELS.items():
            on_sets = name in SET_OPERATIONS
            if (
                hasattr(model.textbook, name)
                and chosen(name, label)
                and not (on_sets and "k" in label)
            ):
                field = (_on_sets if on_sets else _on_rows)(name, model)
                seconds = race(field, rounds)
                rows.append([name, label, *cells(field, seconds)])
                ratios += [] if on_sets else [np.median(seconds["rgeo"] / seconds["textbook"])]
    mean = f"{np.exp(np.mean(np.log(ratios or [np.nan]))):.2f}×"
    return table(HEADER, [*rows, ["geometric mean on rows", "", "", mean, "", "", "", ""]])


def cells(field: dict[str, Contender], seconds: dict[str, np.ndarray]) -> list[str]:
    ours, plain = field["rgeo"], field["textbook"]
    return [
        f"{1e3 * np.median(seconds['rgeo']):.1f}",
        ratio(seconds["rgeo"], seconds["textbook"]),
        ratio(seconds["geoopt"], seconds["rgeo"]) if "geoopt" in seconds else "",
        f"{ours.compile_seconds:.2f}",
        f"{ours.compile_seconds / plain.compile_seconds:.1f}×",
        f"{ours.temporaries / 1e6:.0f} / {plain.temporaries / 1e6:.0f}",
    ]


def sample_arrays(m: rgeo.Manifold, rows: int, width: int, seed: int = 0) -> dict[str, Any]:
    """Points about 1 from the origin, and vectors about that long at them and at the origin."""
    shape, rng = (rows, width + isinstance(m, rgeo.Lorentz)), np.random.default_rng(seed)
    origin = m.origin(shape, jnp.float32)
    noise = rng.standard_normal((3, *shape), np.float32) / width**0.5
    w, v = (m.from_frame(origin, m.carry(origin, part)) for part in noise[:2])
    x, y = m.exp(origin, w), m.exp(origin, v)
    return {
        **{"x": x, "y": y, "w": w, "u": m.from_frame(x, m.carry(x, noise[2]))},
        "factor": rng.uniform(0.5, 1.5, rows).astype(np.float32),
        "matrix": rng.standard_normal((width, width), np.float32) / width**0.5,
    }


def _on_rows(name: str, model: Model) -> dict[str, Contender]:
    (names, theirs), arrays = ROW_OPERATIONS[name], sample_arrays(model.ours, ROWS, WIDTH)
    args = [arrays[key] for key in names.split()]
    field = beside_textbook(getattr(model.ours, name), getattr(model.textbook, name), args)
    peer = getattr(model.geoopt(), theirs, None)
    if peer and (name != "transport" or isinstance(model.ours, rgeo.Sphere)):
        if name in ("mobius_scale", "mobius_matvec"):
            args = [args[1][:, None] if name == "mobius_scale" else args[1], args[0]]
        field["geoopt"] = _of_geoopt(peer, args)
    return field


def _on_sets(name: str, model: Model) -> dict[str, Contender]:
    (n, m, width), manifold = SET_OPERATIONS[name], model.ours
    first, second = sample_arrays(manifold, n, width), sample_arrays(manifold, m, width, 1)
    ours: Any = functools.partial(rgeo.pairwise_dist, manifold)
    args = [first["x"], second["x"]]
    if name == "hyperplane_dist":
        method = getattr(manifold, name)
        ours, args = lambda x, *planes: method(x[:, None], *planes), [*args, second["u"]]
    if name == "midpoint":
        weights = jax.nn.softmax(np.random.default_rng(0).standard_normal((n, m), np.float32))
        ours, args = getattr(manifold, name), [second["x"], weights]
    return beside_textbook(ours, getattr(model.textbook, name), args)


def beside_textbook(
    ours: Any, plain: Any, args: list[Any], summary: Callable[[Any], Any] = np.asarray
) -> dict[str, Contender]:
    """The value and gradient of both functions, once the summaries of their results agree."""
    args = [jnp.asarray(arg) for arg in args]
    expected = jax.jit(plain)(*args)
    np.testing.assert_allclose(summary(ours(*args)), summary(expected), rtol=2e-3, atol=2e-3)
    weights = jnp.asarray(np.random.default_rng(0).standard_normal(expected.shape, np.float32))

    def contender(f: Any) -> Contender:
        def build() -> tuple[Any, float]:
            jax.clear_caches()
            both = jax.value_and_grad(lambda args, weights: jnp.sum(weights * f(*args)))
            return compiled(jax.jit(both), args, weights)

        program, seconds = min((build() for _ in range(3)), key=lambda built: built[1])
        temporaries = program.memory_analysis().temp_size_in_bytes
        return Contender(
            lambda: jax.block_until_ready(program(args, weights)),
            compile_seconds=seconds,
            temporaries=temporaries,
        )

    return {"rgeo": contender(ours), "textbook": contender(plain)}


def _of_geoopt(f: Any, args: list[Any]) -> Contender:
    tensors = [torch.tensor(np.asarray(arg), requires_grad=True) for arg in args]
    weights = torch.randn_like(f(*tensors))
    return Contender(
        lambda: torch.autograd.grad((weights * f(*tensors)).sum(), tensors, allow_unused=True)
    )

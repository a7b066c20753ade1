"""How an Adam step's cost grows with the rows, and its compilation with the leaves."""

import functools
from typing import Any

import jax
import numpy as np
import optax

import rgeo
from benchmarks import contenders
from benchmarks.steps import CASES, LEARNING_RATE
from benchmarks.timing import race, ratio, table

# Each of these is past the caches already.
GROWING = {
    "sphere rows": (200_000, 64),
    "ball rows": (400_000, 32),
    "Lorentz rows": (400_000, 33),
    "small frames": (400_000, 3, 3),
    "SPD batch": (4096, 16, 16),
}
MODELS = {"one shape": [(64, 32)], "four shapes": [(64, 32), (32, 32), (32, 128), (128, 16)]}
LEAVES = 500


def report_rows(rounds: int) -> str:
    rows = []
    for name, shape in GROWING.items():
        case = CASES[name]._replace(shape=shape)
        tx, small = rgeo.adam(LEARNING_RATE, case.manifold), case.arrays()
        field = {
            "small": contenders.ours(case.manifold, tx, *small),
            "large": contenders.ours(case.manifold, tx, *(np.concatenate([a] * 10) for a in small)),
        }
        seconds = race(field, rounds)
        memory = field["large"].temporaries / field["small"].temporaries
        rows.append(
            [
                name,
                "×".join(map(str, shape)),
                ratio(seconds["large"], seconds["small"]),
                f"{memory:.1f}×",
            ]
        )
    return table(["ten times the points", "from", "time", "temporaries"], rows)


def report_leaves(rounds: int) -> str:
    manifolds, rows = {"*/frame": rgeo.Stiefel(), "*/rows": rgeo.Sphere()}, []
    apply = functools.partial(rgeo.apply_updates, manifolds=manifolds)
    check = functools.partial(rgeo.check, manifolds=manifolds)
    for name, shapes in MODELS.items():
        params: list[Any] = [
            {"frame": np.eye(*shape, dtype="f"), "rows": rgeo.Sphere().origin(shape)}
            for shape in shapes * (LEAVES // 2 // len(shapes))
        ]
        grads, pairs = jax.tree.map(np.cos, params), []
        for _ in range(min(rounds, 3)):
            jax.clear_caches()
            ours = contenders.jitted(
                rgeo.adam(LEARNING_RATE, manifolds), apply, check, params, grads
            )
            plain = contenders.jitted(
                optax.adam(LEARNING_RATE), optax.apply_updates, lambda _: None, params, grads
            )
            pairs.append((ours.compile_seconds, plain.compile_seconds))
        mine, theirs = np.transpose(pairs)
        seconds = race({"rgeo": ours, "optax": plain}, rounds)
        rows.append([name, f"{np.median(mine):.1f}", ratio(mine, theirs), ratio(*seconds.values())])
    return table([f"{LEAVES} leaves", "compile s", "that over optax's", "step over optax's"], rows)

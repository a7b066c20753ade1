"""A whole `muon` step on orthonormal matrices, beside optax's Muon on a free one."""

import numpy as np
import optax

import rgeo
from benchmarks import contenders
from benchmarks.steps import CASES, LEARNING_RATE
from benchmarks.timing import race, ratio, table

SHAPES = [(1024, 128), (256, 256), (1024, 32), (512, 256)]


def report(rounds: int) -> str:
    rows = []
    for shape in SHAPES:
        case = CASES["tall Stiefel"]._replace(shape=shape)
        given = case.arrays()
        field = {
            "rgeo": contenders.ours(case, rgeo.muon(LEARNING_RATE, case.manifold), *given),
            "optax": contenders.additive(
                optax.contrib.muon(LEARNING_RATE), rgeo.Euclidean(), *given
            ),
        }
        seconds = race(field, rounds)
        milliseconds = (f"{1e3 * np.median(times):.2f}" for times in seconds.values())
        rows.append(["×".join(map(str, shape)), *milliseconds, ratio(*seconds.values())])
    return table(["muon", "rgeo ms", "optax ms", "time over optax"], rows)

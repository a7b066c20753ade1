"""A landing step beside an SGD step with rgeo's retraction, on one Stiefel matrix."""

import numpy as np

import rgeo
from benchmarks import contenders
from benchmarks.steps import CASES
from benchmarks.timing import race, ratio, table


def report(rounds: int) -> str:
    rows = []
    for case in CASES["tall Stiefel"], CASES["square Stiefel"]:
        m, (x, grad), row = case.manifold, case.arrays(), ["×".join(map(str, case.shape))]
        for length in (1e-3, 1.0):
            rate = length / float(np.linalg.norm(grad))
            field = {
                "retraction": contenders.ours(case.manifold, rgeo.sgd(rate, m), x, grad),
                "landing": contenders.additive(
                    rgeo.landing(rate, m, attraction=0.25 / rate), m, x, grad, 0.5
                ),
            }
            row.append(ratio(*race(field, rounds).values()))
        rows.append(row)
    return table(["landing's speed-up", "steps of length 0.001", "steps of length 1"], rows)

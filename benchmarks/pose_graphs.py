"""The pose-graph example beside a sparse Gauss-Newton method in SciPy, from the chordal start.

The peer stops when a step gains less than 1e-7 of the cost. rgeo runs to its own verdict.

    python -m benchmarks.pose_graphs FOLDER
"""

import argparse
import functools
import sys
from pathlib import Path

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import g2o
import pose_graph
from benchmarks.timing import Contender, compiled, race, table


def gauss_newton(graph: g2o.Graph, start: pose_graph.Poses) -> tuple[float, int]:
    """The last cost, and the number of steps."""
    r, t = map(np.array, pose_graph.all_poses(start, graph))
    free = graph.free
    measured, costs = np.dstack([graph.turns, graph.shifts]), [np.inf]
    while True:
        seen = r[graph.i].mT @ np.dstack([r[graph.j], t[graph.j] - t[graph.i]])
        residuals = ((seen - measured) * pose_graph.weights(graph)[:, None]).ravel()
        costs.append(residuals @ residuals)
        if costs[-2] - costs[-1] < 1e-7 * costs[-1]:
            return costs[-1], len(costs) - 2
        basis, jacobian = pose_graph.tangent_basis(r[free]), pose_graph.jacobian(graph, r, t)
        along = pose_graph.factorized(jacobian)(-jacobian.T @ residuals).reshape(basis.shape[:2])
        step = np.einsum("nkab,nk->nab", basis, along)
        left, _, right = np.linalg.svd(r[free] + step[..., :-1])
        r[free], t[free] = left @ right, t[free] + step[..., -1]


def row(path: Path, rounds: int) -> list[str]:
    graph = g2o.read(path)
    start = pose_graph.chordal_start(graph)
    program, compiling = compiled(jax.jit(functools.partial(pose_graph.solve, graph)), start)
    result, (cost, steps) = program(start), gauss_newton(graph, start)
    assert result.success and 2 * result.value <= cost * (1 + 1e-12)
    runs = {
        "rgeo": Contender(lambda: jax.block_until_ready(program(start))),
        "SciPy": Contender(lambda: gauss_newton(graph, start)),
    }
    ours, theirs = race(runs, rounds).values()
    return [
        path.name.split(".")[0],
        f"{graph.size:,}",
        f"{2 * result.value:.9g}",
        f"{np.median(ours):.2f} ({result.steps})",
        f"{np.median(theirs):.2f} ({steps})",
        f"{np.median(ours / theirs):.1f}×",
        f"{compiling:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pose_graphs", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .g2o or .g2o.gz files")
    parser.add_argument("--rounds", type=int, default=1, help="default: 1")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    paths = sorted(args.folder.glob("*.g2o*"))
    if not paths:
        raise SystemExit(f"{args.folder} has no .g2o file.")
    times = ["rgeo s (steps)", "SciPy s (steps)", "slower by", "compile s"]
    print(table(["graph", "poses", "cost", *times], [row(path, args.rounds) for path in paths]))


if __name__ == "__main__":
    main()

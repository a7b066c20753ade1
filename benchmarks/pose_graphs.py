"""`Terms` beside GTSAM's Levenberg-Marquardt, in float64, from the same start, on a second call.

Each side has its own cost for a pose graph and its own rule to stop. On a scene, each takes the
fewest steps that bring the sum of squares below the goal.

    python -m benchmarks.pose_graphs FILE.g2o.gz ... [--scene FILE --goal 26780] [--made-up 10000]
"""

import argparse
import gzip
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gtsam
import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import bundle_adjustment
import g2o
import pose_graph
from benchmarks.timing import table
from chordal import chordal_start


def _pose(r: np.ndarray, t: np.ndarray) -> Any:
    if len(t) == 2:
        return gtsam.Pose2(*t, np.arctan2(r[1, 0], r[0, 0]))
    return gtsam.Pose3(gtsam.Rot3(r), t)


def _factors(graph: g2o.Graph, start: pose_graph.Poses) -> tuple[Any, Any]:
    """With the weights that the chordal cost has near a solution."""
    factors, values, is_flat = (
        gtsam.NonlinearFactorGraph(),
        gtsam.Values(),
        graph.turns[0].size == 4,
    )
    between = gtsam.BetweenFactorPose2 if is_flat else gtsam.BetweenFactorPose3
    for i, j, turn, shift, of_turn, of_shift in zip(*graph[:6], strict=True):
        weights = [of_shift] * 2 + [2 * of_turn] if is_flat else [2 * of_turn] * 3 + [of_shift] * 3
        noise = gtsam.noiseModel.Diagonal.Precisions(np.array(weights))
        factors.add(between(i, j, _pose(turn, shift), noise))
    poses = list(map(_pose, start["r"], start["t"]))
    for i, pose in enumerate(poses):
        values.insert(i, pose)
    hold = gtsam.NonlinearEqualityPose2 if is_flat else gtsam.NonlinearEqualityPose3
    for i in graph.held:
        factors.add(hold(i, poses[i]))
    return factors, values


def _row(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> list[str]:
    def timed(f: Callable[[], Any]) -> tuple[float, Any]:
        began = time.perf_counter()
        found = jax.block_until_ready(f())
        return time.perf_counter() - began, found

    (first, result), peer = timed(ours), theirs()
    seconds = np.array([[timed(ours)[0], timed(theirs)[0]] for _ in range(rounds)])
    own, other = np.median(seconds, 0)
    return [
        name,
        f"{2 * result.value:.7g} / {2 * peer.error():.7g}",
        f"{own:.2f} ({result.steps})",
        f"{other:.2f} ({peer.iterations()})",
        f"{np.median(seconds[:, 0] / seconds[:, 1]):.1f}×",
        f"{first - own:.1f}",
    ]


def graph_row(name: str, graph: g2o.Graph, rounds: int) -> list[str]:
    start = chordal_start(graph)
    factors, values = _factors(graph, start)

    def ours() -> Any:
        result = pose_graph.solve(graph, start)
        assert result.success, result
        return result

    def theirs() -> Any:
        optimizer = gtsam.LevenbergMarquardtOptimizer(factors, values)
        optimizer.optimize()
        return optimizer

    return _row(name, ours, theirs, rounds)


def scene_row(path: Path, goal: float, rounds: int) -> list[str]:
    scene = bundle_adjustment.read(path)
    with tempfile.NamedTemporaryFile() as plain:
        plain.write(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        plain.flush()
        data = gtsam.readBal(plain.name)
    factors, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
    noise, point = gtsam.noiseModel.Unit.Create(2), gtsam.symbol_shorthand.P
    for i in range(data.numberCameras()):
        values.insert(i, data.camera(i))
    for j, track in enumerate(map(data.track, range(data.numberTracks()))):
        values.insert(point(j), track.point3())
        for i, pixel in map(track.measurement, range(track.numberMeasurements())):
            factors.add(gtsam.GeneralSFMFactorCal3Bundler(pixel, noise, i, point(j)))

    def theirs() -> Any:
        settings = gtsam.LevenbergMarquardtParams.CeresDefaults()
        settings.setErrorTol(goal / 2)
        optimizer = gtsam.LevenbergMarquardtOptimizer(factors, values, settings)
        optimizer.optimize()
        return optimizer

    history: Any = bundle_adjustment.solve(scene, max_steps=30, history=True).history
    steps = int(np.flatnonzero(2 * history.value < goal)[0])
    return _row(path.name, lambda: bundle_adjustment.solve(scene, max_steps=steps), theirs, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pose_graphs", description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="g2o files")
    parser.add_argument("--scene", type=Path, help="a BAL file")
    parser.add_argument("--goal", type=float, default=26780, help="default: Ladybug-49's, 26780")
    parser.add_argument("--made-up", type=int, action="append", default=[], help="so many poses")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    graphs = {path.name.split(".")[0]: g2o.read(path) for path in args.files}
    graphs |= {f"{size:,} made up": pose_graph.made_up(size) for size in args.made_up}
    rows = [graph_row(name, graph, args.rounds) for name, graph in graphs.items()]
    rows += [scene_row(args.scene, args.goal, args.rounds)] if args.scene else []
    header = ["problem", "cost, rgeo / GTSAM", "rgeo s (steps)", "GTSAM s (steps)", "slower by"]
    print(table([*header, "first call adds s"], rows))


if __name__ == "__main__":
    main()

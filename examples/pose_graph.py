"""Finds a robot's poses from noisy measurements between them, by least squares on rotations.

It reads a 2D or 3D g2o file, or makes up a graph. The cost is that of Rosen, Carlone, Bandeira and
Leonard, "SE-Sync" (2019). The poses of the file's FIX lines are held, or else the first.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.linalg import splu

import rgeo
from g2o import Graph, GraphError, plane_turn, read

ROTATIONS = rgeo.SpecialOrthogonal()
# The rotations "r" and the translations "t" of the poses that are not held.
Poses = dict[str, jax.Array]


def all_poses(poses: Poses, graph: Graph) -> tuple[jax.Array, jax.Array]:
    order = np.argsort(np.r_[graph.held, graph.free])
    r, t = jnp.vstack([graph.held_turns, poses["r"]]), jnp.vstack([graph.held_shifts, poses["t"]])
    return r[order], t[order]


def weights(graph: Graph) -> np.ndarray:
    """For each edge, the weights of the columns of [R t]."""
    columns = [graph.turn_weights] * graph.shifts.shape[1] + [graph.shift_weights]
    return np.sqrt(np.stack(columns, 1))


def residuals(poses: Poses, graph: Graph) -> jax.Array:
    """Each edge's error in [R t], as its first pose sees it.

    In the world's axes the cost is the same, but turning a part of the graph as a whole would
    change the residuals, and Gauss-Newton would take that for curvature and crawl.
    """
    r, t = all_poses(poses, graph)
    ends = jnp.concatenate([r[graph.j], (t[graph.j] - t[graph.i])[..., None]], -1)
    seen = jnp.sum(r[graph.i][..., None] * ends[:, :, None], 1)
    return (seen - np.dstack([graph.turns, graph.shifts])) * weights(graph)[:, None]


def blocks(values: np.ndarray, columns: np.ndarray, count: int) -> sparse.csr_array:
    """A sparse matrix with one block in each row of blocks."""
    (rows, height, width), starts = values.shape, np.arange(len(values) + 1)
    return sparse.bsr_array((values, columns, starts), (rows * height, count * width)).tocsr()


def linear_map(graph: Graph) -> sparse.csr_array:
    """In the world's axes, the residuals are this matrix times a row of each [R t]."""
    count, d = graph.shifts.shape
    moves = np.tile(np.eye(d + 1), (count, 1, 1))
    moves[:, :d, :d], moves[:, d, :d] = graph.turns.mT, graph.shifts
    scales = weights(graph)[..., None]
    ends = blocks(scales * np.eye(d + 1), graph.j, graph.size)
    return ends - blocks(scales * moves, graph.i, graph.size)


def factorized(jacobian: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Multiplies by the inverse of JᵀJ."""
    normal = (jacobian.T @ jacobian).tocsc()
    return splu(normal, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve


def chordal_start(graph: Graph) -> Poses:
    """Fits any matrices for the rotations, takes the nearest rotations, and fits translations."""
    matrix, d = linear_map(graph), graph.shifts.shape[1]
    rows, columns = (np.arange(size) % (d + 1) < d for size in matrix.shape)
    turns, shifts = matrix[rows][:, columns], matrix[~rows]
    is_held = np.isin(np.arange(graph.size), graph.held)

    def fit(matrix: sparse.csr_array, held: np.ndarray, known: np.ndarray, rest: Any) -> np.ndarray:
        return factorized(matrix[:, ~held])(-matrix[:, ~held].T @ (matrix[:, held] @ known + rest))

    fitted = fit(turns, np.repeat(is_held, d), graph.held_turns.mT.reshape(-1, d), 0)
    r = ROTATIONS.project(jnp.asarray(fitted).reshape(-1, d, d).mT)
    every = np.asarray(all_poses({"r": r, "t": r[:, 0]}, graph)[0])
    turned = shifts[:, columns] @ every.mT.reshape(-1, d)
    return {"r": r, "t": jnp.asarray(fit(shifts[:, ~columns], is_held, graph.held_shifts, turned))}


def tangent_basis(r: np.ndarray) -> np.ndarray:
    """For each pose, orthonormal tangent vectors as matrices [dR dt]: turns, then shifts."""
    d = r.shape[-1]
    pairs = np.eye(d * d).reshape(d, d, d, d)[np.triu_indices(d, 1)]
    basis = np.zeros((len(r), len(pairs) + d, d, d + 1))
    basis[:, : len(pairs), :, :d] = r[:, None] @ (pairs - pairs.mT) / 2**0.5
    basis[:, len(pairs) :, :, d] = np.eye(d)
    return basis


def jacobian(graph: Graph, r: np.ndarray, t: np.ndarray) -> sparse.csr_array:
    """Of `residuals`, in the coordinates of `tangent_basis`. `r` and `t` have all poses."""
    basis, back, d = tangent_basis(r), r[graph.i, None].mT, t.shape[1]
    ends = np.dstack([r[graph.j], t[graph.j] - t[graph.i]])[:, None]
    by_first = basis[graph.i, ..., :d].mT @ ends
    by_first[..., d:] -= back @ basis[graph.i, ..., d:]

    def spread(change: np.ndarray, poses: np.ndarray) -> sparse.csr_array:
        weighted = change * weights(graph)[:, None, None]
        return blocks(weighted.reshape(*change.shape[:2], -1).mT, poses, graph.size)

    whole = spread(by_first, graph.i) + spread(back @ basis[graph.j], graph.j)
    return whole[:, np.repeat(np.isin(np.arange(graph.size), graph.free), basis.shape[1])]


def preconditioner(graph: Graph) -> Callable[[Poses, Poses], Poses]:
    """The inverse of JᵀJ, by SciPy. It is factorised again when the rotations have moved."""
    kept: dict[str, Any] = {}

    def on_host(r: np.ndarray, t: np.ndarray, u: np.ndarray) -> np.ndarray:
        r, t = np.array(r), np.array(t)
        if not kept or np.abs(r - kept["r"]).max() > 1e-3:
            kept.update(
                r=r, basis=tangent_basis(r[graph.free]), solve=factorized(jacobian(graph, r, t))
            )
        along = np.einsum("nkab,nab->nk", kept["basis"], u)
        found = kept["solve"](along.ravel()).reshape(along.shape)
        return np.einsum("nkab,nk->nab", kept["basis"], found)

    def apply(poses: Poses, u: Poses) -> Poses:
        joined = jnp.concatenate([u["r"], u["t"][..., None]], -1)
        found = jax.pure_callback(on_host, joined, *all_poses(poses, graph), joined)
        return {"r": found[..., :-1], "t": found[..., -1]}

    return apply


def solve(graph: Graph, start: Poses, progress: int = 0) -> rgeo.solvers.Result:
    return rgeo.least_squares(
        residuals,
        start,
        {"r": ROTATIONS},
        args=(graph,),
        preconditioner=preconditioner(graph),
        progress=progress,
    )


def made_up(size: int = 240, lap: int = 60) -> Graph:
    """Laps round a widening loop. Each pose sees the next, and some the same place a lap on."""
    rng, angles = np.random.default_rng(0), 2 * np.pi * np.arange(size) / lap
    r = plane_turn(angles)
    t = r[:, :, 0] * (10 + angles / 4 + np.sin(5 * angles))[:, None]
    loops = np.arange(0, size - lap, 10)
    i, j = np.r_[: size - 1, loops], np.r_[1:size, loops + lap]
    turns = r[i].mT @ r[j] @ plane_turn(rng.normal(0, 0.05, len(i)))
    shifts = np.einsum("eba,eb->ea", r[i], t[j] - t[i]) + rng.normal(0, 0.05, (len(i), 2))
    held = np.array([0]), np.eye(2)[None], np.zeros((1, 2))
    return Graph(i, j, turns, shifts, np.full(len(i), 200.0), np.full(len(i), 400.0), *held)


def draw(graph: Graph, stages: dict[str, Poses], path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    for place, (title, poses) in enumerate(stages.items(), 1):
        t = np.asarray(all_poses(poses, graph)[1])
        axes = figure.add_subplot(1, 2, place, projection="3d" if t.shape[1] == 3 else None)
        axes.plot(*t.T, linewidth=0.7)
        axes.set(title=title, aspect="equal")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main(graph: Graph, out: Path = Path("out")) -> rgeo.solvers.Result:
    print(f"{graph.size} poses, {len(graph.i)} edges", flush=True)
    start = chordal_start(graph)
    result = solve(graph, start, progress=1)
    before, after = jnp.sum(residuals(start, graph) ** 2), 2 * result.value
    stages = {f"chordal start, cost {before:.6g}": start, f"solved, cost {after:.6g}": result.x}
    draw(graph, stages, out / "pose_graph.png")
    print(f"{result.message} after {result.steps} steps; the picture is {out / 'pose_graph.png'}")
    print(f"cost at the start: {before:.10g}\ncost: {after:.10g}")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", help="a .g2o or .g2o.gz file")
    parser.add_argument("--out", type=Path, default=Path("out"), help="default: out")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    try:
        given = read(args.file) if args.file else made_up()
    except GraphError as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if main(given, args.out).success else 1)

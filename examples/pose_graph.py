"""Finds a robot's poses from noisy measurements between them, by least squares on rotations.

It reads a 2D or 3D g2o file, or makes up a graph. The cost is that of Rosen, Carlone, Bandeira and
Leonard, "SE-Sync" (2019). The first pose is held fixed.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.linalg import splu

import rgeo
from g2o import Graph, GraphError, plane_turn, read

ROTATIONS = rgeo.SpecialOrthogonal()
# The rotations "r" and the translations "t" of all poses but the first.
Poses = dict[str, jax.Array]


def with_first(poses: Poses) -> tuple[jax.Array, jax.Array]:
    d = poses["t"].shape[1]
    return jnp.vstack([jnp.eye(d)[None], poses["r"]]), jnp.vstack([jnp.zeros(d), poses["t"]])


def residuals(poses: Poses, graph: Graph) -> tuple[jax.Array, jax.Array]:
    r, t = with_first(poses)
    turned = r[graph.j] - jnp.sum(r[graph.i][..., None] * graph.turns[:, None], 2)
    shifted = t[graph.j] - t[graph.i] - jnp.sum(r[graph.i] * graph.shifts[:, None], 2)
    weights = graph.turn_weights[:, None, None] ** 0.5, graph.shift_weights[:, None] ** 0.5
    return weights[0] * turned, weights[1] * shifted


def blocks(values: np.ndarray, columns: np.ndarray, count: int) -> sparse.csr_array:
    """A sparse matrix with one block in each row of blocks."""
    (rows, height, width), starts = values.shape, np.arange(len(values) + 1)
    return sparse.bsr_array((values, columns, starts), (rows * height, count * width)).tocsr()


def linear_map(graph: Graph) -> sparse.csr_array:
    """The residuals are linear in a row of each [R t]. This matrix takes those to these."""
    count, d = graph.shifts.shape
    moves = np.tile(np.eye(d + 1), (count, 1, 1))
    moves[:, :d, :d], moves[:, d, :d] = graph.turns.mT, graph.shifts
    weights = np.sqrt(np.stack([graph.turn_weights] * d + [graph.shift_weights], 1))[..., None]
    ends = blocks(weights * np.eye(d + 1), graph.j, graph.size)
    return ends - blocks(weights * moves, graph.i, graph.size)


def factorized(jacobian: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Multiplies by the inverse of JᵀJ."""
    normal = (jacobian.T @ jacobian).tocsc()
    return splu(normal, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve


def chordal_start(graph: Graph) -> Poses:
    """Fits any matrices for the rotations, takes the nearest rotations, and fits translations."""
    matrix, d = linear_map(graph), graph.shifts.shape[1]
    rows, columns = (np.arange(size) % (d + 1) < d for size in matrix.shape)
    turns, shifts = matrix[rows][:, columns], matrix[~rows]
    fitted = factorized(turns[:, d:])(-(turns[:, d:].T @ turns[:, :d]).toarray())
    r = np.asarray(ROTATIONS.project(fitted.reshape(-1, d, d).mT))
    known = shifts[:, columns] @ np.vstack([np.eye(d), *r.mT])
    free = shifts[:, ~columns][:, 1:]
    return {"r": jnp.asarray(r), "t": jnp.asarray(factorized(free)(-free.T @ known))}


def tangent_basis(r: np.ndarray) -> np.ndarray:
    """For each pose, orthonormal tangent vectors as matrices [dR dt]: turns, then shifts."""
    d = r.shape[-1]
    pairs = np.eye(d * d).reshape(d, d, d, d)[np.triu_indices(d, 1)]
    basis = np.zeros((len(r), len(pairs) + d, d, d + 1))
    basis[:, : len(pairs), :, :d] = r[:, None] @ (pairs - pairs.mT) / 2**0.5
    basis[:, len(pairs) :, :, d] = np.eye(d)
    return basis


def jacobian(matrix: sparse.csr_array, basis: np.ndarray) -> sparse.csr_array:
    """Of the residuals, in the coordinates of `basis`."""
    (count, _, d, _), poses = basis.shape, np.arange(len(basis))
    rows = (matrix[:, d + 1 :] @ blocks(basis[:, :, k].mT, poses, count) for k in range(d))
    return sparse.vstack(list(rows), "csr")


def preconditioner(graph: Graph) -> Callable[[Poses, Poses], Poses]:
    """The inverse of JᵀJ, by SciPy. It is factorised again when the rotations have moved."""
    matrix, kept = linear_map(graph), {}

    def on_host(r: np.ndarray, u: np.ndarray) -> np.ndarray:
        if not kept or np.abs(r - kept["r"]).max() > 1e-3:
            kept.update(r=np.array(r), basis=tangent_basis(np.asarray(r)))
            kept["solve"] = factorized(jacobian(matrix, kept["basis"]))
        along = np.einsum("nkab,nab->nk", kept["basis"], u)
        found = kept["solve"](along.ravel()).reshape(along.shape)
        return np.einsum("nkab,nk->nab", kept["basis"], found)

    def apply(poses: Poses, u: Poses) -> Poses:
        joined = jnp.concatenate([u["r"], u["t"][..., None]], -1)
        found = jax.pure_callback(on_host, joined, poses["r"], joined)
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
    return Graph(i, j, turns, shifts, np.full(len(i), 200.0), np.full(len(i), 400.0))


def draw(stages: dict[str, Poses], path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    for place, (title, poses) in enumerate(stages.items(), 1):
        t = np.asarray(with_first(poses)[1])
        axes = figure.add_subplot(1, 2, place, projection="3d" if t.shape[1] == 3 else None)
        axes.plot(*t.T, linewidth=0.7)
        axes.set(title=title, aspect="equal")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main(graph: Graph, out: Path = Path("out")) -> rgeo.solvers.Result:
    print(f"{graph.size} poses, {len(graph.i)} edges", flush=True)
    start = chordal_start(graph)
    result = solve(graph, start, progress=1)
    before, after = sum(jnp.sum(r**2) for r in residuals(start, graph)), 2 * result.value
    stages = {f"chordal start, cost {before:.6g}": start, f"solved, cost {after:.6g}": result.x}
    draw(stages, out / "pose_graph.png")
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

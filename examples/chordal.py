"""A start for a pose graph, from two linear fits.

Carlone, Tron, Daniilidis and Dellaert, "Initialization Techniques for 3D SLAM" (2015).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from g2o import Graph


def chordal_start(graph: Graph) -> dict[str, np.ndarray]:
    """Fits any matrices for the rotations, takes the nearest rotations, and fits translations."""
    count, d = graph.shifts.shape
    none = np.zeros((count, d, d))
    loose = fit(graph, graph.turns.mT, none, graph.turn_weights, graph.held_turns.mT).mT
    left, _, right = np.linalg.svd(loose)
    left[..., -1] *= np.linalg.det(left @ right)[:, None]
    r = left @ right
    r[graph.held] = graph.held_turns
    gaps = graph.shifts[:, None] @ r[graph.i].mT
    t = fit(graph, np.ones((count, 1, 1)), gaps, graph.shift_weights, graph.held_shifts[:, None])
    return {"r": r, "t": t[:, 0]}


def fit(
    graph: Graph, factors: np.ndarray, gaps: np.ndarray, weights: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """The matrices x, one for each pose, that best meet x[j] = factor @ x[i] + gap on each edge."""
    (count, height, width), roots = gaps.shape, np.sqrt(weights)[:, None, None]

    def spread(blocks: np.ndarray, poses: np.ndarray) -> sparse.csr_array:
        shape = count * height, graph.size * height
        return sparse.bsr_array((roots * blocks, poses, np.arange(count + 1)), shape).tocsr()

    matrix = spread(np.eye(height), graph.j) - spread(factors, graph.i)
    x = np.zeros((graph.size, height, width))
    x[graph.held] = held
    rest = (roots * gaps).reshape(-1, width) - matrix @ x.reshape(-1, width)
    free = matrix[:, np.repeat(np.isin(np.arange(graph.size), graph.free), height)]
    solver = splu((free.T @ free).tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    x[graph.free] = solver.solve(free.T @ rest).reshape(-1, height, width)
    return x

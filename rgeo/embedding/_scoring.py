"""How well distances alone give a hierarchy back."""

import numpy as np

from rgeo.embedding import _ancestry
from rgeo.embedding._ancestry import Ancestry

_DISTANCES_AT_ONCE = 2**21
# Past this many distances, evenly spaced nodes are scored in the place of all.
MOST_DISTANCES = 2 * 10**10


def rank_scores(points: np.ndarray, targets: Ancestry, ancestry: Ancestry) -> tuple[float, float]:
    """The mean rank and mean average precision of each node's `targets`, in the Poincaré ball.

    They are ranked among the nodes that are neither that node nor its ancestors. A tie counts
    against the target, so a collapsed embedding scores badly.
    """
    x = points.astype(float)
    squares, ones = (x * x).sum(1, keepdims=True), np.ones((len(x), 1))
    # Seen from x, the distance to y grows with |x - y|² / (1 - |y|²), which is one product.
    left, right = np.hstack([-2 * x, ones, squares]), np.hstack([x, squares, ones]) / (1 - squares)
    nodes = np.flatnonzero(_ancestry.counts(targets))
    nodes = nodes[:: -(-len(nodes) * len(x) // MOST_DISTANCES)]
    ranks, precisions, size = [], [], max(8, _DISTANCES_AT_ONCE // len(x))
    for block in np.split(nodes, range(size, len(nodes), size)):
        for node, remoteness in zip(block, left[block] @ right.T, strict=True):
            own = np.sort(remoteness[_row(targets, node)])
            remoteness[_row(ancestry, node)] = remoteness[node] = np.inf
            ahead = np.searchsorted(np.sort(remoteness[remoteness <= own[-1]]), own, "right")
            found = np.arange(1, len(own) + 1)
            ranks.append(1 + ahead)
            precisions.append(np.mean(found / (found + ahead)))
    return float(np.concatenate(ranks).mean()), float(np.mean(precisions))


def _row(matrix: Ancestry, node: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[node] : matrix.indptr[node + 1]]

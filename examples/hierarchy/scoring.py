"""How well distances alone give the hierarchy back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

import rgeo
from hierarchy.graph import Hierarchy
from hierarchy.training import BALL

_DISTANCES_AT_ONCE = 2**22


class Scores(NamedTuple):
    mean_rank: float
    mean_average_precision: float


@jax.enable_x64(True)
def score(hierarchy: Hierarchy, points: ArrayLike) -> Scores:
    """Ranks each ancestor of each node among the nodes that are neither it nor its ancestors.

    A tie counts against the ancestor, so a collapsed embedding scores badly.
    """
    points = jnp.asarray(points, jnp.float64)
    ranks, precisions, size = 0, [], max(1, _DISTANCES_AT_ONCE // len(points))
    for first in range(0, len(points), size):
        # In float64 the product alone orders all but the closest pairs.
        block = rgeo.pairwise_dist(BALL, points[first : first + size], points, exact=False)
        for node, remoteness in enumerate(np.array(block), first):
            related = hierarchy.ancestors[node]
            own = np.sort(remoteness[related[related != node]])
            if own.size:
                remoteness[related] = np.inf
                ahead = np.searchsorted(np.sort(remoteness[remoteness <= own[-1]]), own, "right")
                found = np.arange(1, own.size + 1)
                ranks += own.size + ahead.sum()
                precisions.append(np.mean(found / (found + ahead)))
    return Scores(float(ranks / len(hierarchy.pairs)), float(np.mean(precisions)))

"""How well distances alone give the hierarchy back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rgeo
from hierarchy.graph import Hierarchy

_DISTANCES_AT_ONCE = 2**20


class Scores(NamedTuple):
    mean_rank: float
    mean_average_precision: float


def score(hierarchy: Hierarchy, manifold: rgeo.Manifold, points: Array) -> Scores:
    """Ranks each ancestor of each node among the nodes that are neither it nor its ancestors.

    A tie counts against the ancestor, so a collapsed embedding scores badly.
    """

    def rivals_ahead(row: tuple[Array, Array]) -> Array:
        node, ancestors = row
        distances = manifold.dist(points[node], points)
        rivals = distances.at[ancestors].set(jnp.inf)
        return jnp.sum(~(rivals[None] > distances[ancestors, None]), axis=-1)

    nodes = np.arange(len(points))
    batch = max(1, _DISTANCES_AT_ONCE // len(points))
    rows = jnp.asarray(nodes), jnp.asarray(hierarchy.ancestors)
    ahead = np.asarray(jax.lax.map(rivals_ahead, rows, batch_size=batch))
    ahead = np.sort(np.where(hierarchy.ancestors != nodes[:, None], ahead, np.inf), axis=1)
    real = np.isfinite(ahead)
    found = np.arange(1, ahead.shape[1] + 1)
    counts = real.sum(axis=1)
    precisions = (found / (found + ahead)).sum(axis=1)[counts > 0] / counts[counts > 0]
    return Scores(float(1 + ahead[real].mean()), float(precisions.mean()))

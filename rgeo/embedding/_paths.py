"""A graph's shortest paths, and flat coordinates that keep them."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rgeo.embedding._links import Links

_AT_ONCE = 2**22


def adjacency(links: Links) -> sparse.csr_array:
    """Each edge's length, once. Of repeated edges the shortest counts, and loops do not."""
    size, ends, lengths = len(links.names), np.sort(links.ends, 1), _lengths(links)
    order = np.argsort(lengths, kind="stable")
    order = order[ends[order, 0] != ends[order, 1]]
    if not len(order):
        raise ValueError("no edge joins two different nodes. Give at least one that does.")
    ends, first = np.unique(ends[order], axis=0, return_index=True)
    matrix = sparse.csr_array((lengths[order[first]], tuple(ends.T)), (size, size))

    count, pieces = csgraph.connected_components(matrix, directed=False)
    if count > 1:
        is_main = pieces == np.bincount(pieces).argmax()
        a, b = links.names[is_main.argmax()], links.names[is_main.argmin()]
        raise ValueError(
            f"the graph is in {count} pieces, so some distances are infinite: no path joins {a!r} "
            f"and {b!r}. The largest piece has {is_main.sum()} of the {size} nodes. Embed each "
            "piece alone, or join them with long edges."
        )
    return matrix


def from_sources(matrix: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """The lengths of the shortest paths from each source to every node, in float32."""
    found = np.empty((len(sources), matrix.shape[0]), np.float32)
    size = max(1, _AT_ONCE // matrix.shape[0])
    for first in range(0, len(sources), size):
        block = slice(first, first + size)
        found[block] = csgraph.dijkstra(matrix, directed=False, indices=sources[block])
    return found


def principal_coordinates(distances: np.ndarray, dim: int) -> np.ndarray:
    """Flat coordinates for all nodes, the widest first, from some nodes' distances to all.

    Their scale is such that two nodes are about 1 apart.

    Brandes and Pich, "Eigensolver Methods for Progressive Multidimensional Scaling of Large Data"
    (2007).
    """
    products = np.square(distances / distances.max(), dtype=float)
    products -= products.mean(1, keepdims=True)
    products -= products.mean(0)
    values, vectors = np.linalg.eigh(products @ products.T)
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:dim]
    coordinates = products.T @ (vectors[:, kept] / values[kept] ** 0.25)
    coordinates /= np.sqrt(2 * np.square(coordinates).sum(1).mean())
    return np.pad(coordinates, ((0, 0), (0, dim - len(kept))))


def _lengths(links: Links) -> np.ndarray:
    if all(link.length is None for link in links.given):
        return np.ones(len(links.given))
    lengths = np.empty(len(links.given))
    for index, link in enumerate(links.given):
        try:
            lengths[index] = float(link.length)
        except (TypeError, ValueError):
            lengths[index] = math.nan
        if not 0 < lengths[index] < math.inf:
            found = "no length" if link.length is None else f"the length {link.length!r}"
            raise ValueError(
                f"{links.place(index)} has {found}. Give every edge a finite length above 0, or "
                "give none a length."
            )
    return lengths

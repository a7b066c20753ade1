"""Cuts a graph in two across as many edges as it can, by a semidefinite relaxation in low rank.

Each node is a unit vector, and neighbours are pushed apart (Burer and Monteiro 2003). The dual
problem proves that no vectors of any length do better, which bounds every cut. Random planes then
turn the vectors into cuts (Goemans and Williamson 1995).
"""

import jax
import jax.numpy as jnp
import numpy as np

import rgeo


def random_graph(size: int, degree: int = 6, seed: int = 0) -> np.ndarray:
    """Each node's neighbours, one row for each way to reach one. The graph is a union of rings."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(degree // 2):
        ring = rng.permutation(size)
        rows += [np.roll(ring, step)[np.argsort(ring)] for step in (1, -1)]
    return np.array(rows)


def neighbours_sum(y: jax.Array, graph: jax.Array) -> jax.Array:
    """The adjacency matrix's product with `y`."""
    return sum((y[row] for row in graph[1:]), y[graph[0]])


def relax(graph: jax.Array, start: jax.Array, gtol: float | None = None) -> rgeo.solvers.Result:
    """Minimises the sum, over the edges, of the product of their ends."""
    return rgeo.minimize(
        lambda y, graph: jnp.sum(y * neighbours_sum(y, graph)) / 2,
        start,
        rgeo.Sphere(),
        "trust_region",
        gtol=gtol,
        args=(graph,),
        grad=neighbours_sum,  # Autodiff would scatter, which is slower than gathering.
    )


def first_vectors(size: int) -> np.ndarray:
    """With √(2n) entries each, almost no graph has a false minimum (Boumal et al. 2016)."""
    y = np.random.default_rng(1).normal(size=(size, int(np.ceil((2 * size) ** 0.5))))
    return y / np.linalg.norm(y, axis=1, keepdims=True)


def bounds(graph: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The relaxed cut of `y`, and a number that no cut, relaxed or not, exceeds."""
    size, adjacency = len(y), sum(np.eye(len(y))[row] for row in graph)
    multipliers = np.sum(y * (adjacency @ y), 1)
    least = np.linalg.eigvalsh(adjacency - np.diag(multipliers))[0]
    reached = (graph.size - multipliers.sum()) / 4
    return reached, reached - size * least / 4


@jax.enable_x64(True)
def main(size: int = 1000) -> None:
    graph = random_graph(size)
    result = relax(jnp.asarray(graph), jnp.asarray(first_vectors(size)))
    y = np.asarray(result.x)
    reached, bound = bounds(graph, y)
    sides = y @ np.random.default_rng(2).normal(size=(y.shape[1], 100)) > 0
    cut = np.sum(sides[graph] != sides[None], (0, 1)).max() // 2
    print(f"{size} nodes, {graph.size // 2} edges: {result.message} after {result.steps} steps")
    print(f"relaxed cut {reached:.6f}, dual bound {bound:.6f}, best of 100 rounded cuts {cut}")

    assert result.success
    assert bound - reached < 1e-8 * bound
    assert 0.878 * bound < cut <= bound


if __name__ == "__main__":
    main()

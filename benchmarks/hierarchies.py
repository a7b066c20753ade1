"""The scores of `rgeo.embedding.hierarchy` on parts of WordNet's nouns and on made-up hierarchies.

python -m benchmarks.hierarchies nouns.tsv.gz
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import table
from rgeo.embedding import _ancestry, _reading, hierarchy

Links = list[Any]


def below(nouns: Path, *roots: str) -> Iterator[tuple[str, Links]]:
    links = _reading.read(nouns)
    lineage = _ancestry.with_selves(_ancestry.of_links(links))
    for root in roots:
        inside = lineage[:, [links.names.index(f"{root}.n.01")]].toarray()[:, 0]
        kept = np.flatnonzero(inside[links.ends].all(1))
        yield f"WordNet below `{root}`", [links.given[i][:2] for i in kept]


def deep_tree(size: int) -> Links:
    """Each node's parent is drawn from the later half of the nodes before it."""
    rng = np.random.default_rng(0)
    return [(node, rng.integers(node // 2, node)) for node in range(1, size)]


def tangle(size: int, fewest: int, most: int, share: float) -> Links:
    """Each node draws some parents from the first `share` of the nodes before it."""
    rng = np.random.default_rng(0)
    return [
        (node, parent)
        for node in range(1, size)
        for parent in rng.integers(1 + int(share * node), size=rng.integers(fewest, most + 1))
    ]


def facets(depth: int, children: int) -> Links:
    """All pairs of a node of one full tree and a node of another, as in a shop's catalogue."""
    nodes = range((children ** (depth + 1) - 1) // (children - 1))
    links = [((a, b), ((a - 1) // children, b)) for a in nodes[1:] for b in nodes]
    return links + [(child[::-1], parent[::-1]) for child, parent in links]


def row(name: str, links: Links, tuned: bool) -> list[str]:
    ancestry = _ancestry.of_links(_reading.read(links))
    cells = [name, "yes" if tuned else "no", f"{ancestry.shape[0]:,}", f"{ancestry.nnz:,}"]
    for dim in (5, 10):
        scores = hierarchy(links, dim, progress=False).scores
        cells.append(f"{scores['mean rank']:.3f}, {scores['MAP']:.3f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hierarchies", description=__doc__)
    parser.add_argument("nouns", type=Path, help="the file that docs/embedding.md describes")
    nouns = parser.parse_args().nouns
    tuned = [
        *below(nouns, "mammal", "chemical"),
        ("a deep random tree", deep_tree(1200)),
        ("a chain", [(node + 1, node) for node in range(99)]),
        ("1 to 3 random parents", tangle(1500, 1, 3, 0.25)),
    ]
    others = [
        *below(nouns, "bird", "pathological_state", "worker"),
        ("a full binary tree", [(node, node // 2) for node in range(2, 1024)]),
        ("2 random parents", tangle(2000, 2, 2, 0.1)),
        ("the product of two trees", facets(3, 3)),
    ]
    rows = [row(*case, True) for case in tuned] + [row(*case, False) for case in others]
    print(table(["hierarchy", "tuned on", "nodes", "pairs", "5 dimensions", "10 dimensions"], rows))


if __name__ == "__main__":
    main()

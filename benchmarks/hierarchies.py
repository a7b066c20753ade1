"""The hierarchy example's scores on parts of WordNet's nouns and on made-up trees.

python -m benchmarks.hierarchies nouns.tsv.gz
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

from benchmarks.timing import table
from embed_hierarchy import MAMMALS
from hierarchy import graph, reading, scoring, small, training

ROOTS = "bird.n.01", "city.n.01", "chemical.n.01", "pathological_state.n.01"
DIM = 5


def read(path: Path) -> graph.Hierarchy:
    return graph.build(reading.read_links(path)[0])


def from_links(links: list[tuple[object, object]]) -> graph.Hierarchy:
    return graph.build([graph.Link(str(child), str(parent), 0) for child, parent in links])


def below(whole: graph.Hierarchy, root: str) -> graph.Hierarchy:
    inside = np.any(whole.ancestors == whole.names.index(root), 1)
    links = whole.links[inside[whole.links].all(1)]
    return from_links([(whole.names[child], whole.names[parent]) for child, parent in links])


def deep_tree(size: int) -> graph.Hierarchy:
    """Each node's parent is drawn from the later half of the nodes before it."""
    rng = np.random.default_rng(0)
    return from_links([(node, rng.integers(node // 2, node)) for node in range(1, size)])


def row(name: str, hierarchy: graph.Hierarchy, seeds: int = 1) -> list[str]:
    scores = []
    for seed in range(seeds):
        run = training.Run(small.recipe(hierarchy), DIM, seed)
        while run.epoch < run.recipe.epochs:
            run.advance()
        scores.append(scoring.score(hierarchy, np.asarray(run.points)))
    return [
        name,
        f"{len(hierarchy.names):,}",
        f"{len(hierarchy.pairs):,}",
        ", ".join(f"{score.mean_rank:.3f}" for score in scores),
        ", ".join(f"{score.mean_average_precision:.3f}" for score in scores),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hierarchies", description=__doc__)
    parser.add_argument("nouns", type=Path, help="the file that docs/hierarchy.md describes")
    nouns = read(parser.parse_args().nouns)
    rows = [
        row("WordNet's mammals, seeds 0, 1 and 2", read(MAMMALS), seeds=3),
        *(row(f"WordNet below `{root}`", below(nouns, root)) for root in ROOTS),
        row("a full binary tree", from_links([(node, node // 2) for node in range(2, 1024)])),
        row("a deep random tree", deep_tree(1200)),
    ]
    print(table(["hierarchy", "nodes", "pairs", "mean rank", "MAP"], rows))


if __name__ == "__main__":
    main()

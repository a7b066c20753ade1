"""Graphs for link prediction: reading one, making one up, and holding out edges."""

import re
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_EDGE = "An edge is two node numbers, counted from 0, and no other number."


class Graph(NamedTuple):
    """`edges` holds each pair of nodes once, in order. `features` has a row for each node."""

    edges: np.ndarray
    features: np.ndarray


class Pairs(NamedTuple):
    """Some edges, and as many pairs that are not edges."""

    edges: np.ndarray
    others: np.ndarray


def read(edge_file: Path, feature_file: Path) -> Graph:
    """Raises `ValueError`, worded for the user, if the files do not hold a graph."""
    features = _read_features(feature_file)
    try:
        edges = _read_edges(edge_file, len(features))
    except ValueError as error:
        raise ValueError(f"{edge_file}: {error}") from None
    return Graph(_distinct(edges), features)


def _read_features(path: Path) -> np.ndarray:
    try:
        found = scipy.sparse.load_npz(path).toarray() if zipfile.is_zipfile(path) else np.load(path)
        features = found.astype(np.float64)
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}.") from None
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile):
        raise ValueError(
            f"{path}: save the features as numbers, with scipy.sparse.save_npz or numpy.save."
        ) from None
    if features.ndim != 2 or not features.size:
        raise ValueError(f"{path}: each node needs a row, but the shape is {features.shape}.")
    for node in np.flatnonzero(~np.isfinite(features).all(1)):
        raise ValueError(f"{path}: node {node} has a feature that is missing or infinite.")
    return features


def _read_edges(path: Path, nodes: int) -> np.ndarray:
    try:
        text = path.read_text("utf-8-sig", errors="replace")  # Only the numbers matter.
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise ValueError("this is not UTF-8 text. Save it as CSV.")
    notes: list[str] = []
    edges: list[list[int]] = []
    for number, line in enumerate(text.splitlines(), 1):
        cells = re.findall(r'[^\s,;|"\x1a]+', line)
        if not cells or cells[0].startswith("#"):
            continue
        values = [float(cell) for cell in cells if _NUMBER.fullmatch(cell)]
        is_pair = len(values) == 2 and all(map(_NUMBER.fullmatch, cells[:2]))
        if is_pair and all(value >= 0 and value.is_integer() for value in values):
            edges.append([int(value) for value in values])
        # A title may hold a number among its words, but a pair with one is a damaged edge.
        elif not edges and (not values or len(cells) - len(values) > 1):
            notes.append(f"line {number} was taken for a heading")
            continue
        else:
            raise ValueError(
                f"line {number} holds {' '.join(cells)!r}. {_EDGE} Start a title with '# '."
            )
        if max(edges[-1]) >= nodes:
            raise ValueError(
                f"line {number}: node {max(edges[-1])} has no features, which cover nodes 0 to "
                f"{nodes - 1}."
            )
    if not edges:
        raise ValueError(f"no line holds an edge. {_EDGE}")
    for note in notes:
        print(f"{path}: {note}", file=sys.stderr)
    return np.array(edges)


def _distinct(edges: np.ndarray) -> np.ndarray:
    return np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]], 1), axis=0)


def make_tree(nodes: int = 1000, size: int = 8) -> Graph:
    """A random tree, in which a node's features are a noisy copy of its parent's."""
    rng = np.random.default_rng(0)
    parents = rng.integers(np.arange(1, nodes))
    features = rng.normal(size=(nodes, size))
    for child, parent in enumerate(parents, 1):
        features[child] += 0.8 * features[parent]
    return Graph(_distinct(np.stack([parents, np.arange(1, nodes)], 1)), features)


def split(graph: Graph, seed: int) -> tuple[np.ndarray, Pairs, Pairs]:
    """The training edges, 5% for validation and 10% for testing, as in Chami and others (2019)."""
    rng, nodes, count = np.random.default_rng(seed), len(graph.features), len(graph.edges)
    first, held = count // 20, count // 20 + count // 10
    if not first or nodes * (nodes - 1) // 2 < count + held:
        raise ValueError(
            f"A split needs 20 edges or more, and some pairs that are not edges, but there are "
            f"{count} edges on {nodes} nodes."
        )
    edges, others = rng.permutation(graph.edges), np.empty((0, 2), int)
    while len(others) < held:
        drawn = _distinct(np.concatenate([others, rng.integers(nodes, size=(2 * held, 2))]))
        others = rng.permutation(drawn[~np.isin(drawn @ [nodes, 1], edges @ [nodes, 1])])
    validation, test = (Pairs(edges[s], others[s]) for s in (slice(first), slice(first, held)))
    return edges[held:], validation, test

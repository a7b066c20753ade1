"""Reads a 2D or 3D pose graph from a g2o file, gzipped or not."""

import gzip
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial.transform import Rotation

# For each record: the dimension, and how many ids and other numbers follow its name.
RECORDS = {
    "VERTEX_SE2": (2, 1, 3),
    "EDGE_SE2": (2, 2, 3 + 6),
    "VERTEX_SE3:QUAT": (3, 1, 7),
    "EDGE_SE3:QUAT": (3, 2, 7 + 21),
}


class Graph(NamedTuple):
    """Edge e measures pose j[e] as seen from pose i[e]. Poses are numbered from 0."""

    i: np.ndarray
    j: np.ndarray
    turns: np.ndarray
    shifts: np.ndarray
    turn_weights: np.ndarray
    shift_weights: np.ndarray

    @property
    def size(self) -> int:
        return int(max(self.i.max(), self.j.max())) + 1


class GraphError(ValueError):
    """The file is not a pose graph that can be solved."""


def read(path: Path) -> Graph:
    """The edges. Vertices are only checked, since the start is made from the edges."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            lines = file.readlines()
    except (OSError, EOFError, UnicodeError) as error:
        raise GraphError(
            f"{path} cannot be read: {error}. It must be UTF-8 text, named .gz if it is gzipped."
        ) from None

    edges, poses, dimensions = [], set[int](), set[int]()
    for number, line in enumerate(lines, 1):
        words = re.findall(r'[^\s,;"]+', line.split("#")[0])
        name, *fields = words or ["FIX"]
        name = name.upper()
        # Before the first record, a line that does not end in three numbers is a title.
        is_data = re.search(r"( [-+.\deE]+){3}$", " ".join(words))
        is_title = not (dimensions or is_data or name in RECORDS)
        if name == "FIX" or is_title:
            continue
        try:
            dimension, ids, values = parse(name, fields)
            if len(dimensions := dimensions | {dimension}) > 1:
                raise GraphError(f"{name} is {dimension}D, but the lines before it are not")
            poses.update(ids)
            if len(ids) == 2:
                edges.append((*ids, *measurement(dimension, values)))
        except GraphError as error:
            raise GraphError(f"{path}, line {number}: {error}.") from None
    if not edges:
        raise GraphError(f"{path} has no EDGE_SE2 or EDGE_SE3:QUAT line.")

    names, (first, second, *rest) = np.array(sorted(poses)), map(np.array, zip(*edges, strict=True))
    graph = Graph(np.searchsorted(names, first), np.searchsorted(names, second), *rest)
    links = coo_array((graph.turn_weights, (graph.i, graph.j)), (len(names),) * 2)
    pieces = csgraph.connected_components(links, directed=False)[1]
    if pieces.any():
        raise GraphError(
            f"{path}: no chain of edges joins pose {names[pieces > 0][0]} to pose {names[0]}. "
            "Add an edge, or solve each piece from a file of its own."
        )
    return graph


def parse(name: str, fields: list[str]) -> tuple[int, list[int], np.ndarray]:
    if name not in RECORDS:
        raise GraphError(f"{name} is none of {', '.join(RECORDS)}")
    dimension, ids, count = RECORDS[name]
    if len(fields) != ids + count:
        raise GraphError(
            f"{name} takes {ids + count} numbers, with points for decimals, but has {len(fields)}"
        )
    try:
        poses, values = list(map(int, fields[:ids])), np.array(fields[ids:], float)
    except ValueError as error:
        raise GraphError(f"ids must be integers and the rest numbers ({error})") from None
    if not np.isfinite(values).all():
        raise GraphError(f"{values[~np.isfinite(values)][0]} is not a finite number")
    if len(set(poses)) < ids:
        raise GraphError(f"the edge joins pose {poses[0]} to itself")
    return dimension, poses, values


def measurement(d: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
    """An edge's rotation and translation, and their weights as Rosen et al. (2019) define them."""
    size = 3 * (d - 1)
    information = np.zeros((size, size))
    information[np.triu_indices(size)] = values[3 if d == 2 else 7 :]
    blocks = information[:d, :d], information[d:, d:]
    of_shift, of_turn = (np.linalg.eigvalsh(block, UPLO="U") for block in blocks)
    if min(*of_shift, *of_turn) <= 0:
        raise GraphError("the information matrix is not positive definite")
    shift_weight = d / np.sum(1 / of_shift)
    if d == 2:
        return plane_turn(values[2]), values[:2], of_turn[0], shift_weight
    if abs((length := np.linalg.norm(values[3:7])) - 1) > 0.05:
        raise GraphError(f"the quaternion has length {length:.3g}, not 1")
    turn = Rotation.from_quat(values[3:7]).as_matrix()
    return turn, values[:3], 1.5 / np.sum(1 / of_turn), shift_weight


def plane_turn(angle: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)

"""A hierarchy, and every node's ancestors."""

import dataclasses
import graphlib
import itertools
from typing import NamedTuple

import numpy as np


class HierarchyError(ValueError):
    """A fault in the user's file, worded for the user."""


class Link(NamedTuple):
    child: str
    parent: str
    line: int


@dataclasses.dataclass(frozen=True)
class Hierarchy:
    """Nodes are numbered in the order of their names, so the file's order does not matter.

    Attributes:
        names: Each node's name.
        links: The direct (child, parent) pairs.
        pairs: Every (node, ancestor) pair.
        ancestors: A row of ancestors for each node, padded with the node itself at least once.
    """

    names: list[str]
    links: np.ndarray
    pairs: np.ndarray
    ancestors: np.ndarray


def build(links: list[Link]) -> Hierarchy:
    """Takes the transitive closure. Repeated links count once; a cycle is an error."""
    names = sorted({name for link in links for name in (link.child, link.parent)})
    number = {name: i for i, name in enumerate(names)}
    lines = {(number[link.child], number[link.parent]): link.line for link in reversed(links)}
    parents: dict[int, list[int]] = {node: [] for node in range(len(names))}
    for child, parent in lines:
        parents[child].append(parent)

    above: dict[int, set[int]] = {}
    try:
        for node in graphlib.TopologicalSorter(parents).static_order():
            above[node] = set(parents[node]).union(*(above[parent] for parent in parents[node]))
    except graphlib.CycleError as error:
        raise HierarchyError(_describe_cycle(error.args[1][::-1], names, lines)) from None

    nodes = np.arange(len(names), dtype=np.int32)
    ancestors = np.repeat(nodes[:, None], max(map(len, above.values())) + 1, axis=1)
    for node, found in above.items():
        ancestors[node, : len(found)] = sorted(found)
    rows, columns = np.nonzero(ancestors != nodes[:, None])
    pairs = np.stack([nodes[rows], ancestors[rows, columns]], axis=1)
    return Hierarchy(names, np.array(sorted(lines), np.int32), pairs, ancestors)


def _describe_cycle(cycle: list[int], names: list[str], lines: dict[tuple[int, int], int]) -> str:
    steps = [(lines[step], *step) for step in itertools.pairwise(cycle)]
    route = ", ".join(f"{names[a]!r} -> {names[b]!r} (line {line})" for line, a, b in steps[:12])
    return (
        f"line {max(steps)[0]} closes a cycle: {route}{', ...' if len(steps) > 12 else ''}. "
        "No node can be its own ancestor, so remove or reverse a link."
    )

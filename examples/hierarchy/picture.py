"""Draws an embedding."""

import re
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hierarchy.graph import Hierarchy

_BRANCHES = 10


def draw(hierarchy: Hierarchy, points: np.ndarray, radii: np.ndarray, path: Path) -> None:
    """Plots each node at its distance `radii` from the origin, coloured by its branch."""
    branches = _main_branches(hierarchy)
    plane = radii[:, None] * _directions(points, branches)
    colours = np.tile([0.6, 0.6, 0.6, 1.0], (len(points), 1))
    for colour, branch in enumerate(branches):
        colours[np.any(hierarchy.ancestors == branch, axis=1)] = colormaps["tab10"](colour)

    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    lines = list(plane[hierarchy.links])
    axes.add_collection(
        LineCollection(lines, colors=colours[hierarchy.links[:, 0]], linewidths=0.4, alpha=0.35)
    )
    axes.scatter(plane[:, 0], plane[:, 1], s=6, c=colours, linewidths=0)
    for branch in branches:
        name = re.sub(r"\.n\.\d+$", "", hierarchy.names[branch])  # WordNet's sense number.
        x, y = plane[branch]
        axes.scatter(x, y, s=50, color=colours[branch], edgecolors="black", label=name)
    if branches:
        legend = figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set(aspect="equal")
    axes.set_axis_off()
    axes.set_title(
        f"{len(points):,} nodes in the {points.shape[1]}-dimensional Poincaré ball\n"
        "radius: hyperbolic distance from the origin; angle: projected direction",
        fontsize=10,
    )
    figure.savefig(path, dpi=120)


def _main_branches(hierarchy: Hierarchy) -> list[int]:
    """The largest subtrees that do not hold one another, none over a third of the nodes."""
    sizes = np.bincount(hierarchy.pairs[:, 1], minlength=len(hierarchy.names))
    branches: list[int] = []
    for node in np.argsort(-sizes, kind="stable"):
        if sizes[node] == 0 or len(branches) == _BRANCHES:
            break
        if sizes[node] <= len(sizes) / 3 and not set(branches) & set(hierarchy.ancestors[node]):
            branches.append(int(node))
    return branches


def _directions(points: np.ndarray, branches: list[int]) -> np.ndarray:
    """Unit vectors in the plane that holds most of the branches' spread."""
    units = _normalise(np.pad(points, ((0, 0), (0, 1))))
    guides = units[branches] if len(branches) > 2 else units
    return _normalise(units @ np.linalg.eigh(guides.T @ guides)[1][:, -2:])


def _normalise(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)

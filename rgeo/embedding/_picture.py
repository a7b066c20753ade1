"""Draws an embedding."""

import re
import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rgeo.embedding import _ancestry
from rgeo.embedding._links import Name
from rgeo.embedding._paths import principal_coordinates

_BRANCHES, _MOST_LABELS = 10, 40
# Names are text, whatever signs they hold.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def of_hierarchy(names: list[Name], points: np.ndarray, links: np.ndarray) -> Figure:
    """Each node at its distance from the origin, coloured by its branch."""
    lineage = _ancestry.with_selves(_ancestry.closure(links, len(names)))
    branches = _main_branches(lineage)
    radii = 2 * np.arctanh(np.linalg.norm(points.astype(float), axis=1))
    plane = radii[:, None] * _directions(points, branches)
    colours = np.tile([0.6, 0.6, 0.6, 1.0], (len(points), 1))
    for colour, branch in enumerate(branches):
        colours[lineage[:, [branch]].nonzero()[0]] = colormaps["tab10"](colour)

    title = (
        f"{len(points):,} nodes in the {points.shape[1]}-dimensional Poincaré ball\n"
        "radius: hyperbolic distance from the origin; angle: projected direction"
    )
    figure, axes = _draw(names, plane, links, colours, title)
    if branches:
        marks = [
            axes.scatter(x, y, s=50, color=colour, edgecolors="black")
            for (x, y), colour in zip(plane[branches], colours[branches], strict=True)
        ]
        legend = figure.legend(
            marks, ["?"] * len(marks), loc="outside lower center", ncols=4, frameon=False
        )
        for text, branch in zip(legend.get_texts(), branches, strict=True):
            text.set(text=_label(names[branch]), fontsize=9, **_PLAIN)
    return figure


def of_graph(names: list[Name], distances: np.ndarray, links: np.ndarray) -> Figure:
    """The flat picture that best keeps `distances`, which go from some nodes to all."""
    remoteness = distances.mean(0)
    shades = (remoteness - remoteness.min()) / (np.ptp(remoteness) or 1)
    title = (
        f"{len(names):,} nodes, projected into a plane by their embedded distances\n"
        "darker nodes are more central"
    )
    plane = principal_coordinates(distances, 2)
    return _draw(names, plane, links, colormaps["viridis"](0.9 * shades), title)[0]


def _draw(
    names: list[Name], plane: np.ndarray, links: np.ndarray, colours: np.ndarray, title: str
) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    weight = float(np.clip(np.sqrt(1000 / len(names)), 0.2, 3))
    lines = LineCollection(list(plane[links]), colors=colours[links[:, 0]], linewidths=0.4 * weight)
    lines.set_alpha(0.35)
    axes.add_collection(lines)
    axes.scatter(plane[:, 0], plane[:, 1], s=6 * weight**2, c=colours, linewidths=0)
    if len(names) <= _MOST_LABELS:
        for name, place in zip(names, plane, strict=True):
            axes.annotate(_label(name), place, (4, 4), textcoords="offset points", **_PLAIN)
    axes.set(aspect="equal", adjustable="datalim")
    axes.set_axis_off()
    axes.set_title(title, fontsize=10)
    return figure, axes


def _label(name: Name) -> str:
    text = re.sub(r"\.n\.\d+$", "", " ".join(str(name).split()))  # WordNet's sense number.
    return textwrap.wrap(text, 22)[0] + "…" if len(text) > 24 else text


def _main_branches(lineage: _ancestry.Ancestry) -> list[int]:
    """The largest subtrees that do not hold one another, none over a third of the nodes."""
    sizes = lineage.sum(0)
    branches: list[int] = []
    is_taken = np.zeros(len(sizes), bool)
    for node in np.argsort(-sizes, kind="stable"):
        if sizes[node] == 1 or len(branches) == _BRANCHES:
            break
        if sizes[node] <= len(sizes) / 3 + 1 and not is_taken[node]:
            branches.append(int(node))
            is_taken[lineage[:, [node]].nonzero()[0]] = True
    return branches


def _directions(points: np.ndarray, branches: list[int]) -> np.ndarray:
    """Unit vectors in the plane that holds most of the branches' spread."""
    units = _normalise(np.pad(points, ((0, 0), (0, 1))))
    guides = units[branches] if len(branches) > 2 else units
    return _normalise(units @ np.linalg.eigh(guides.T @ guides)[1][:, -2:])


def _normalise(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)

"""Links between named nodes, from whatever holds them in Python."""

import itertools
import math
import numbers
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

MOST_NODES, MOST_LINKS = 1_000_000, 5_000_000

Name = Any  # Text, a number, or a tuple of those.


class Link(NamedTuple):
    """A child and its parent, or an edge's two ends. `number` counts lines or links from 1."""

    child: Name
    parent: Name
    number: int
    length: Any = None


class Links(NamedTuple):
    """Nodes are numbered in the order of their names, so the order of the links does not matter.

    Attributes:
        names: Each node's name.
        ends: The numbers of each link's two nodes.
        given: The links as they came.
        unit: What their numbers count: "line" or "link".
    """

    names: list[Name]
    ends: np.ndarray
    given: list[Link]
    unit: str

    def distinct_ends(self) -> np.ndarray:
        return np.unique(self.ends, axis=0)

    def place(self, index: int) -> str:
        return f"{self.unit} {self.given[index].number}"


def number_nodes(links: Iterable[Link], unit: str) -> Links:
    given = list(itertools.islice(links, MOST_LINKS + 1))
    if not given:
        raise ValueError("there are no links. Give at least one pair of names.")
    found = {name for link in given for name in link[:2]}
    if len(given) > MOST_LINKS or len(found) > MOST_NODES:
        raise ValueError(
            f"there are more than {MOST_LINKS:,} links or {MOST_NODES:,} nodes. Embed a part."
        )
    names = sorted(found, key=_sort_key)
    number = {name: i for i, name in enumerate(names)}
    ends = np.array([(number[link.child], number[link.parent]) for link in given], np.int32)
    return Links(names, ends, given, unit)


def from_python(source: Any, lengths: bool) -> Iterator[Link]:
    """The links of an iterable of pairs, a dict or a NetworkX graph."""
    listed: set[Name] = set()
    linked: set[Name] = set()
    # Iterating these two would give nodes. NetworkX's edges are a Mapping too, but have `data`.
    if hasattr(source, "edges"):
        listed, source = set(source.nodes), source.edges(data=True)
    elif isinstance(source, Mapping) and not hasattr(source, "data"):
        source = source.items()
    for number, item in enumerate(source, 1):
        if getattr(item, "_fields", ())[:1] == ("Index",):
            item = item[1:]
        is_row = isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping)
        fields = list(item) if is_row else []
        if len(fields) == 3 and isinstance(data := fields[2], Mapping):
            fields[2:] = [data.get("length", data.get("weight"))] if lengths else []
        if not 2 <= len(fields) <= 2 + lengths:
            wanted = "two names, and a length or none" if lengths else "a child and its parent"
            raise ValueError(f"link {number} is {reprlib.repr(item)}. Give {wanted}.")
        if not lengths and _is_missing(fields[1]):  # A table may list its root with no parent.
            listed.add(_name(fields[0], number))
            continue
        link = Link(_name(fields[0], number), _name(fields[1], number), number, *fields[2:])
        linked.update(link[:2])
        yield link
    if alone := listed - linked:
        warnings.warn(f"nodes with no link were left out: {reprlib.repr(alone)}", stacklevel=5)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or str(value) in ("", "<NA>")


def _name(value: Any, number: int) -> Name:
    """Plain Python values only, which a save can hold."""
    if isinstance(value, tuple):
        return tuple(_name(part, number) for part in value)
    if getattr(value, "shape", None) == ():
        value = value.item()
    if _is_missing(value) or not isinstance(value, str | numbers.Real):
        raise ValueError(
            f"link {number} has the name {reprlib.repr(value)}. A name is text, a number or a "
            "tuple of those."
        )
    if isinstance(value, str):
        return value
    # A column of whole numbers turns into floats once one of them is missing.
    return int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]


def _sort_key(name: Name) -> tuple[int, Any]:
    if isinstance(name, tuple):
        return 2, [_sort_key(part) for part in name]
    return isinstance(name, str), name

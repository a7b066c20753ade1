"""Finds the links in a file, by its header where it has one."""

import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from rgeo.embedding._links import Link, Links, from_python, number_nodes
from rgeo.embedding._table import Row, read_rows

# Column titles, the surest first.
_CHILD = (
    *("child", "hyponym", "subclass", "subcategory", "descendant", "id1", "source", "from"),
    *("node", "id", "name", "item", "term", "category"),
)
_PARENT = ("parent", "hypernym", "superclass", "supercategory", "ancestor", "id2", "target", "to")
_LENGTH = {"length", "len", "distance", "dist", "weight", "cost"}
_NO_PARENT = ("null", "none", "n/a", "nan", "\\n")
_MOST_TITLE_ROWS = 10


class Layout(NamedTuple):
    """Where the names are. `header` is the index of the header row, or -1 without one."""

    header: int = -1
    child: int = 0
    parent: int = 1


def read(source: Any, header: bool | None = None, lengths: bool = False) -> Links:
    """The links of a file or a Python object, with a warning for each guess made in reading.

    Args:
        source: The path of a delimited text file, which may be gzipped, or pairs of names.
        header: Whether the file has a header row; `None` works that out.
        lengths: Whether these are a graph's edges, which may have lengths.
    """
    if hasattr(source, "itertuples"):
        source = _frame_rows(source, lengths)
    if not isinstance(source, str | os.PathLike):
        return number_nodes(from_python(source, lengths), "link")
    notes: list[str] = []
    rows = read_rows(Path(source), notes, lengths)
    if not rows:
        raise ValueError("the file is empty. From line 1 on, give two names on each line.")
    layout = Layout() if header is False else _find_layout(rows, bool(header), notes)
    titles = rows[layout.header].cells if layout.header >= 0 else None
    body = [row for row in rows[layout.header + 1 :] if row.cells != titles]
    links = [_link(row, layout, titles, lengths) for row in body]
    if lengths:
        links = _with_lengths(links, body, _length_column(layout, titles, notes))
    else:
        links = _without_roots(links, body, notes)
        if any(len(row.cells) > 2 for row in body):
            notes.append(f"only columns {layout.child + 1} and {layout.parent + 1} were used")
    for link in links:
        if not link.parent:
            raise ValueError(
                f"line {link.number} is a short row: {link.child!r} stands alone. Each row needs "
                "two names, separated by a tab, a comma, a semicolon or a space. Start a title "
                "with '# '."
            )
    if not links:
        raise ValueError(
            f"the file is empty after its header on line {rows[layout.header].line}. "
            "Add rows of two names."
        )
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return number_nodes(links, "line")


def _frame_rows(frame: Any, lengths: bool) -> Any:
    """A data frame's titles choose its columns, as a file's do."""
    titles = list(map(str, frame.columns))
    if ends := _titled_columns(titles):
        column = _length_column(Layout(0, *ends), titles, []) if lengths else None
        frame = frame.iloc[:, list(ends) if column is None else [*ends, column]]
    return frame.itertuples(index=False, name=None)


def _without_roots(links: list[Link], body: list[Row], notes: list[str]) -> list[Link]:
    """Many tables list the root with a blank parent. Any other lone name is a slip, and stays."""
    blanks = {link.parent for link in links if link.parent.lower() in _NO_PARENT}
    for blank in sorted(blanks - {link.child for link in links}):
        notes.append(f"the parent {blank!r} was taken to mean that there is none")
        links = [link._replace(parent="") if link.parent == blank else link for link in links]
    roots = {link.parent for link in links} - {link.child for link in links if link.parent}
    return [
        link
        for row, link in zip(body, links, strict=True)
        if link.parent or not ((row.padded or len(row.cells) > 1) and link.child in roots)
    ]


def _length_column(layout: Layout, titles: list[str] | None, notes: list[str]) -> int | None:
    if titles is None:
        return 2
    others = [i for i in range(len(titles)) if i not in (layout.child, layout.parent)]
    column = next((i for i in others if _LENGTH & set(_words(titles[i]))), None)
    if column is None and others == [2]:
        notes.append(f"the column {titles[2]!r} was taken for the edges' lengths")
        return 2
    if column is None and others:
        notes.append("no column is titled 'length', so every edge has length 1")
    return column


def _with_lengths(links: list[Link], body: list[Row], column: int | None) -> list[Link]:
    if column is None:
        return links
    cells = [_length_cell(row.cells[column:]) for row in body]
    commas = [(link, cell) for link, cell in zip(links, cells, strict=True) if "," in cell]
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        raise ValueError(
            f"line {commas[0][0].number} has the length {commas[0][1]!r}, whose comma may mark "
            "thousands or decimals. Write lengths with a decimal point and no other mark."
        )
    return [
        link._replace(length=re.sub(r"^(\d*),(\d+)$", r"\1.\2", cell) or None)
        for link, cell in zip(links, cells, strict=True)
    ]


def _length_cell(cells: list[str]) -> str:
    if cells and cells[0].startswith("{"):  # An edge's attributes, as NetworkX writes them.
        found = re.search(r"'(?:length|weight)': ([^,}]+)", " ".join(cells))
        return found[1] if found else ""
    return cells[0] if cells else ""


def _find_layout(rows: list[Row], has_header: bool, notes: list[str]) -> Layout:
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        columns = _titled_columns(row.cells)
        if columns and (has_header or _stands_alone([row.cells[i] for i in columns], row, rows)):
            if index:
                notes.append(f"the lines above the header on line {row.line} were skipped")
            return Layout(index, *columns)
        if len(row.cells) > 1 and not _stands_alone(row.cells, row, rows):
            break
    first = rows[0]
    # Titles in other words look like a link that touches nothing else.
    alone = len(first.cells) > 1 and _stands_alone(first.cells[:2], first, rows)
    if not (has_header or (alone and _is_one_piece(rows[1:]))):
        return Layout()
    titles = [cell.lower() for cell in [*first.cells, ""][:2]]
    swapped = ("parent" in titles[0] or "child" in titles[1]) and "child" not in titles[0]
    layout = Layout(0, 1, 0) if swapped else Layout(0)
    if not has_header:
        notes.append(
            f"line {first.line} was taken for a header, with the children or first ends under "
            f"{first.cells[layout.child]!r}, as its names appear nowhere else; if it is a link, "
            "pass --no-header, or header=False"
        )
    return layout


def _titled_columns(cells: list[str]) -> tuple[int, int] | None:
    """The child's and parent's columns, if `cells` holds known titles for both."""
    # "Parent ID" is a title; "parent.n.01" and "parent company" are names.
    known = {*_CHILD, *_PARENT}
    titles = [found if set(found) <= known else [] for found in map(_words, cells)]

    def first(choices: tuple[str, ...], taken: int | None) -> int | None:
        hits = (i for word in choices for i, title in enumerate(titles) if word in title)
        return next((i for i in hits if i != taken), None)

    parent = first(_PARENT, None)
    child = first(_CHILD, parent)
    return None if child is None or parent is None else (child, parent)


def _stands_alone(names: list[str], row: Row, rows: list[Row]) -> bool:
    """Whether `names` appear only in `row` and its repeats."""
    return not any(set(names) & set(other.cells) for other in rows if other.cells != row.cells)


def _is_one_piece(rows: list[Row]) -> bool:
    """Whether the rows are several links that all hang together."""
    neighbours: dict[str, list[str]] = {}
    for child, parent in (row.cells[:2] for row in rows if len(row.cells) > 1):
        neighbours.setdefault(child, []).append(parent)
        neighbours.setdefault(parent, []).append(child)
    if len(neighbours) < 3:
        return False
    waiting = [next(iter(neighbours))]
    while waiting:
        waiting += neighbours.pop(waiting.pop(), [])
    return not neighbours


def _link(row: Row, layout: Layout, titles: list[str] | None, lengths: bool) -> Link:
    cells = row.cells + [""] * (max(layout.child, layout.parent) + 1 - len(row.cells))
    child, parent = cells[layout.child], cells[layout.parent]
    if "\n" in child + parent:
        raise ValueError(f"line {row.line} opens a quote that it does not close.")
    extra = cells[len(titles) :] if titles else [c for c in cells[2:] if not _is_number(c)]
    if lengths and not titles:
        extra = extra or cells[3:]  # A fourth number may be the decimals of the third.
    if extra and not extra[0].startswith("{"):
        raise ValueError(
            f"line {row.line} has {len(cells)} fields, and {extra[-1]!r} is in no known column. "
            "Put names that hold the separator in double quotes, or add a header that titles "
            "every column, such as 'child' and 'parent', or 'from', 'to' and 'length'."
        )
    if not child:
        raise ValueError(f"line {row.line} is a short row: its first name is missing.")
    return Link(child, parent, row.line)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE) is not None


def _words(title: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())

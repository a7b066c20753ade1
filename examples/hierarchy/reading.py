"""Finds the child-parent links in a table."""

import re
from pathlib import Path
from typing import NamedTuple

from hierarchy.graph import HierarchyError, Link
from hierarchy.table import Row, read_rows

# Column titles, the surest first.
_CHILD = (
    *("child", "hyponym", "subclass", "subcategory", "descendant", "id1", "source", "from"),
    *("node", "id", "name", "item", "term", "category"),
)
_PARENT = ("parent", "hypernym", "superclass", "supercategory", "ancestor", "id2", "target", "to")
_NO_PARENT = ("null", "none", "n/a", "nan", "\\n")
_MOST_TITLE_ROWS = 10


class Layout(NamedTuple):
    """Where the names are. `header` is the index of the header row, or -1 without one."""

    header: int = -1
    child: int = 0
    parent: int = 1


def read_links(path: Path, header: bool | None = None) -> tuple[list[Link], list[str]]:
    """The file's links, and a note on each guess made in reading it.

    Args:
        path: A delimited text file, which may be gzipped.
        header: Whether it has a header row; `None` works that out.
    """
    notes: list[str] = []
    rows = read_rows(path, notes)
    if not rows:
        raise HierarchyError("the file is empty. From line 1 on, give a child and its parent.")
    layout = Layout() if header is False else _find_layout(rows, bool(header), notes)
    titles = rows[layout.header].cells if layout.header >= 0 else None
    body = [row for row in rows[layout.header + 1 :] if row.cells != titles]
    links = [_link(row, layout, titles) for row in body]
    if any(len(row.cells) > 2 for row in body):
        notes.append(f"only columns {layout.child + 1} and {layout.parent + 1} were used")

    blanks = {link.parent for link in links if link.parent.lower() in _NO_PARENT}
    for blank in sorted(blanks - {link.child for link in links}):
        notes.append(f"the parent {blank!r} was taken to mean that there is none")
        links = [link._replace(parent="") if link.parent == blank else link for link in links]

    # Many tables list the root with a blank parent. Any other lone name is a slip.
    full = [link for link in links if link.parent]
    roots = {link.parent for link in full} - {link.child for link in full}
    for row, link in zip(body, links, strict=True):
        if not link.parent and not ((row.padded or len(row.cells) > 1) and link.child in roots):
            raise HierarchyError(
                f"line {link.line} is a short row: {link.child!r} has no parent. Each row needs "
                "a child and its parent, separated by a tab, a comma or a semicolon."
            )
    if not full:
        raise HierarchyError(
            f"the file is empty after its header on line {rows[layout.header].line}. "
            "Add rows with a child and its parent."
        )
    return full, notes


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
            f"line {first.line} was taken for a header, with the children under "
            f"{first.cells[layout.child]!r}, as its names appear nowhere else; pass --no-header "
            "if it is a link"
        )
    return layout


def _titled_columns(cells: list[str]) -> tuple[int, int] | None:
    """The child's and parent's columns, if `cells` holds known titles for both."""
    words = [
        re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", c).lower()) for c in cells
    ]
    # "Parent ID" is a title; "parent.n.01" and "parent company" are names.
    known = {*_CHILD, *_PARENT}
    titles = [found if set(found) <= known else [] for found in words]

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


def _link(row: Row, layout: Layout, titles: list[str] | None) -> Link:
    cells = row.cells + [""] * (max(layout.child, layout.parent) + 1 - len(row.cells))
    child, parent = cells[layout.child], cells[layout.parent]
    if "\n" in child + parent:
        raise HierarchyError(f"line {row.line} opens a quote that it does not close.")
    extra = cells[len(titles) :] if titles else [c for c in cells[2:] if not _is_number(c)]
    if extra:
        raise HierarchyError(
            f"line {row.line} has {len(cells)} fields, and {extra[-1]!r} is in no known column. "
            "Put names that hold the separator in double quotes, or add a header that titles "
            "every column, with 'child' and 'parent' among them."
        )
    if not child:
        raise HierarchyError(f"line {row.line} is a short row: the child's name is missing.")
    return Link(child, parent, row.line)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE) is not None

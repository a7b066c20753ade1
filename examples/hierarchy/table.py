"""Reads a delimited text file, however it was saved, into rows of cells."""

import csv
import gzip
import io
import math
import re
import unicodedata
import zlib
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from hierarchy.graph import HierarchyError

_DELIMITERS = "\t;,"  # In the order that wins a tie: names are likeliest to hold commas.
# What people save tables in, the likeliest first. The first two need their byte-order marks.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]


class Row(NamedTuple):
    """`padded` says that empty cells followed `cells`."""

    line: int
    cells: list[str]
    padded: bool


def read_rows(path: Path, notes: list[str]) -> list[Row]:
    """The rows that hold something, without trailing empty cells. Guesses go to `notes`."""
    text = _decode(_unpack(path), notes)
    # Blanking a line, where deleting it would do, keeps the line numbers true.
    text = re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a")
    text = re.sub(r'\A"?sep=."?$', "", text, flags=re.MULTILINE)
    text, comments = re.subn(r"^#(?: [^\t\n]*|[^\t;,\n]*)$", "", text, flags=re.MULTILINE)
    if comments:
        notes.append(f"{comments} line(s) that start with # were skipped; quote a name like that")
    sample = "\n".join(line for line in text.split("\n", 2000)[:2000] if line)
    delimiter = max(_DELIMITERS, key=lambda d: sum(len(row.cells) > 1 for row in _rows(sample, d)))
    return _rows(text, delimiter)


def _unpack(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise HierarchyError(f"cannot be read: {error.strerror}.") from None
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise HierarchyError(f"the gzip data is damaged ({error}).") from None


def _decode(data: bytes, notes: list[str]) -> str:
    # Names need not look like a language, so no reading is turned down for being odd.
    readings = charset_normalizer.from_bytes(
        data, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    reading = min(readings, key=lambda found: _ENCODINGS.index(found.encoding), default=None)
    if reading is None or "\0" in str(reading):
        raise HierarchyError("this is not a text file. Save it as CSV or tab-separated UTF-8.")
    if reading.encoding == "cp1252" and not data.isascii():
        notes.append("the file is not UTF-8, so it was read as Windows-1252")
    return str(reading)


def _rows(text: str, delimiter: str) -> list[Row]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    for raw in reader:
        cells = [unicodedata.normalize("NFC", cell.strip()) for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(line, cells, len(raw) > len(cells)))
        line = reader.line_num + 1
    return rows

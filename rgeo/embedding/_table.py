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

MOST_BYTES = 2**28
_DELIMITERS = "\t;,|"  # In the order that wins a tie.
# Two names and a length, whose commas separate nothing: `a b 1,5`, or NetworkX's `a b {...}`.
_SPACED_EDGE = re.compile(r"^ *[^\s;,|]+ +[^\s;,|]+ +(\d+(,\d+)?|\{.*\}) *$", re.MULTILINE)


class Row(NamedTuple):
    """`padded` says that empty cells followed `cells`."""

    line: int
    cells: list[str]
    padded: bool


def read_rows(path: Path, notes: list[str], spaced_lengths: bool = False) -> list[Row]:
    """The rows that hold something, without trailing empty cells. Guesses go to `notes`."""
    text = re.sub(r"\r\n?", "\n", _decode(_unpack(path))).rstrip("\x1a")
    text = text.replace("\ufeff", "").replace("\N{NO-BREAK SPACE}", " ")
    # Blanking a line, where deleting it would do, keeps the line numbers true.
    text = re.sub(r'\A"?sep=."?$', "", text, flags=re.MULTILINE)
    text, comments = re.subn(r"^[#%](?: [^\t\n]*|[^\t;,\n]*)$", "", text, flags=re.MULTILINE)
    if comments:
        notes.append(f"{comments} line(s) that start with # or % were skipped; quote such a name")
    lines = [line for line in text.split("\n", 2000)[:2000] if line.strip()]
    sample = "\n".join(lines)
    splits = {d: sum(len(row.cells) > 1 for row in _rows(sample, d)) for d in _DELIMITERS + " "}
    # Names often hold spaces, so those separate columns only where little else does.
    splits[" "] //= 2
    if spaced_lengths and len(_SPACED_EDGE.findall(sample)) >= max(1, len(lines) - 1):
        return _rows(text, " ")
    return _rows(text, max(splits, key=splits.__getitem__) if any(splits.values()) else " ")


def _unpack(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"the gzip data is damaged ({error}).") from None
    if len(data) > MOST_BYTES:
        raise ValueError(f"it holds more than {MOST_BYTES >> 20} MB of text. Embed a part of it.")
    return data


def _decode(data: bytes) -> str:
    import charset_normalizer

    # Names need not look like a language, so their looks are given no say: the encoding is that
    # of a byte-order mark, else UTF-8, else Windows-1252.
    text = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if text is None or "\0" in str(text):
        raise ValueError("this is not a text file. Save it as CSV or tab-separated UTF-8.")
    return str(text)


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for raw in reader:
            cells = [unicodedata.normalize("NFC", cell.strip()) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, cells, len(raw) > len(cells)))
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(f"line {line} is too long, or opens a quote and leaves it open.") from None
    return rows

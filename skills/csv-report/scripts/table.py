"""Reads a CSV file as spreadsheets and people save it."""

from __future__ import annotations

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

DELIMITERS = "\t;|,"
SAMPLE_ROWS = 200


class InputError(Exception):
    """The file cannot be read without a guess. The message names the fix."""


@dataclass
class Row:
    line: int
    cells: list[str]


@dataclass
class Table:
    names: list[str]
    rows: list[Row]
    delimiter: str
    notes: list[str]


def read_table(path: Path, encoding: str) -> Table:
    try:
        text = path.read_text(encoding=encoding).lstrip("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not {encoding}. Add --encoding, such as cp1252, utf-16 or cp949.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if "\0" in text:
        raise InputError(f"{path} is not {encoding} text. Export it as CSV, or add --encoding utf-16-le.")
    csv.field_size_limit(len(text) + 1)
    # Excel's own way to name the delimiter. An empty line in its place keeps the numbering.
    if text[:4].lower() == "sep=" and text[5:6] == "\n":
        delimiter, text = text[4], text[5:]
    else:
        delimiter = max(DELIMITERS, key=lambda candidate: regularity(text, candidate))
    rows = split_rows(text, delimiter)
    if len(rows) < 2:
        raise InputError(f"{path} needs a header and at least one row.")
    return with_header(rows, delimiter)


def regularity(text: str, delimiter: str) -> int:
    """How many of the first rows the delimiter splits into the same number of cells."""
    rows = islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), SAMPLE_ROWS)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0)


def split_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    for row in rows:
        while row.cells and not row.cells[-1]:
            row.cells.pop()
    return [row for row in rows if row.cells]


def with_header(rows: list[Row], delimiter: str) -> Table:
    def filled(row: Row) -> int:
        return sum(map(bool, row.cells))

    usual = Counter(map(filled, rows[:SAMPLE_ROWS])).most_common(1)[0][0]
    # A title fills fewer cells than the rows do. A header may lack only its first name.
    start = next(at for at, row in enumerate(rows) if filled(row) >= usual or len(row.cells) >= usual > 2)
    header = rows[start].cells
    notes = [f"Line {row.line} is above the header, and was left out." for row in rows[:start]]
    body = [row for row in rows[start + 1 :] if row.cells != header]
    if len(body) < len(rows) - start - 1:
        notes.append("The header is repeated further down, and was left out there.")
    while usual > 2 and body and len(body[-1].cells) == 1:
        notes.append(f"Line {body.pop().line} looks like a footnote, and was left out.")
    if not body:
        raise InputError("The file needs a header and at least one row.")
    for row in body:
        if len(row.cells) > len(header):
            raise InputError(
                f"Line {row.line} has {len(row.cells)} cells, and the header has {len(header)}. "
                f"Name every column, and put quotes around a value that holds {delimiter!r}."
            )
        row.cells.extend([""] * (len(header) - len(row.cells)))
    used = [at for at, name in enumerate(header) if name or any(row.cells[at] for row in body)]
    body = [Row(row.line, [row.cells[at] for at in used]) for row in body]
    return Table(unique([header[at] or f"column {at + 1}" for at in used]), body, delimiter, notes)


def unique(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result

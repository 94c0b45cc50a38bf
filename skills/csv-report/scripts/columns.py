"""Tells columns of numbers from columns of text."""

from __future__ import annotations

import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from amounts import GRAMMARS, is_missing, parse
from table import InputError, Table

TOTAL_WORDS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "합계", "총계", "合計", "合计"}
# A few stray words do not make a column text.
NUMERIC_SHARE = 0.75


@dataclass
class Column:
    name: str
    cells: list[str]
    # One for each cell, or None for a column of text.
    numbers: list[Decimal | None] | None

    def summary(self) -> dict[str, object]:
        if self.numbers is None:
            counts = Counter(cell for cell in self.cells if cell)
            commonest = counts.most_common(1)[0][0] if counts else None
            filled = sum(counts.values())
            return {
                "name": self.name,
                "kind": "text",
                "filled": filled,
                "distinct": len(counts),
                "commonest": commonest,
            }
        numbers = [number for number in self.numbers if number is not None]
        total = sum(numbers, Decimal(0))
        figures = {"sum": total, "mean": total / len(numbers), "min": min(numbers), "max": max(numbers)}
        return {"name": self.name, "kind": "number", "filled": len(numbers), **figures}


def read_columns(table: Table, mark: str | None) -> list[Column]:
    last = table.rows[-1]
    if len(table.rows) > 1 and next(filter(None, last.cells)).lower().rstrip(":") in TOTAL_WORDS:
        table.notes.append(f"Line {table.rows.pop().line} holds totals, and was left out.")
    cells = [[row.cells[at] for row in table.rows] for at in range(len(table.names))]
    readings = [{name: [parse(cell, name) for cell in column] for name in GRAMMARS} for column in cells]
    numeric = [at for at, column in enumerate(cells) if is_numeric(column, readings[at])]
    marks_in_file = {name for at in numeric for name in evident_marks(readings[at])}

    if has_units_row(cells, numeric):
        table.notes.append(f"Line {table.rows.pop(0).line} looks like units, and was left out.")
        cells = [column[1:] for column in cells]
        readings = [{name: numbers[1:] for name, numbers in reading.items()} for reading in readings]

    columns = [Column(name, column, None) for name, column in zip(table.names, cells)]
    for at in numeric:
        marks = {mark} if mark else evident_marks(readings[at]) or marks_in_file
        # Where commas part the cells, the point is the decimal mark by convention.
        marks = marks or ({"point"} if table.delimiter == "," else set())
        numbers = settle(table, columns[at], readings[at], marks)
        if any(number is not None for number in numbers):
            columns[at].numbers = numbers
    for column in columns:
        if column.numbers is None:
            unify_spellings(table, column)
    return columns


def has_units_row(cells: list[list[str]], numeric: list[int]) -> bool:
    """Whether the first row has no label, and no digit where the other rows have numbers."""
    first = {at: column[0] for at, column in enumerate(cells) if not is_missing(column[0])}
    is_unit = [at in numeric and not any(map(str.isdecimal, cell)) for at, cell in first.items()]
    return bool(is_unit) and all(is_unit)


def unify_spellings(table: Table, column: Column) -> None:
    """Labels that differ only in case, spacing, Unicode form or a final point take the commonest spelling."""
    usual: dict[str, str] = {}
    spelling = {}
    for cell, _ in Counter(column.cells).most_common():
        plain = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
        spelling[cell] = usual.setdefault(plain.removesuffix(".") or plain, cell)
    odd = [(row.line, cell) for row, cell in zip(table.rows, column.cells) if spelling[cell] != cell]
    if odd:
        line, cell = odd[0]
        table.notes.append(
            f"{len(odd)} cell(s) of {column.name!r} were respelled, as {cell!r} on line {line} to {spelling[cell]!r}."
        )
        column.cells = [spelling[cell] for cell in column.cells]


def is_numeric(cells: list[str], readings: dict[str, list[Decimal | None]]) -> bool:
    present = sum(not is_missing(cell) for cell in cells)
    read = sum(pair != (None, None) for pair in zip(*readings.values()))
    # Postal codes and the like.
    has_codes = any(len(cell) > 1 and cell[0] == "0" and cell.isdigit() for cell in cells)
    return read > 0 and read >= NUMERIC_SHARE * present and not has_codes


def evident_marks(readings: dict[str, list[Decimal | None]]) -> set[str]:
    """The marks without which some cell makes no sense."""
    pairs = zip(readings["point"], readings["comma"])
    return {"point" if comma is None else "comma" for point, comma in pairs if (point is None) != (comma is None)}


def settle(
    table: Table, column: Column, readings: dict[str, list[Decimal | None]], marks: set[str]
) -> list[Decimal | None]:
    if len(marks) == 1:
        numbers = readings[next(iter(marks))]
    else:
        numbers = []
        for row, cell, point, comma in zip(table.rows, column.cells, readings["point"], readings["comma"]):
            if point is not None and comma is not None and point != comma:
                raise InputError(
                    f"Line {row.line}: {cell!r} may be {point} or {comma}. Add --decimal point or --decimal comma."
                )
            numbers.append(comma if point is None else point)
    strays = [
        (row.line, cell)
        for row, cell, number in zip(table.rows, column.cells, numbers)
        if number is None and not is_missing(cell)
    ]
    if strays:
        line, cell = strays[0]
        table.notes.append(
            f"{len(strays)} cell(s) of {column.name!r} are not numbers and were left out, as {cell!r} on line {line}."
        )
    return numbers

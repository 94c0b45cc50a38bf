"""Tells columns of numbers from columns of text."""

from __future__ import annotations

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

    columns = [Column(name, column, None) for name, column in zip(table.names, cells)]
    for at in numeric:
        marks = {mark} if mark else evident_marks(readings[at]) or marks_in_file
        # Where commas part the cells, the point is the decimal mark by convention.
        marks = marks or ({"point"} if table.delimiter == "," else set())
        numbers = settle(table, columns[at], readings[at], marks)
        if any(number is not None for number in numbers):
            columns[at].numbers = numbers
    return columns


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

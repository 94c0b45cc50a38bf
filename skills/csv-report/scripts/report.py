#!/usr/bin/env python3
"""Turns a CSV file into an HTML report with an SVG bar chart."""

from __future__ import annotations

import argparse
import json
import sys
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from columns import Column, read_columns
from render import bar_chart, page
from table import InputError, read_table

MOST_BARS = 24


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the CSV file")
    parser.add_argument("--by", metavar="COLUMN", help="what the bars stand for")
    parser.add_argument("--value", metavar="COLUMN", help="what is added up")
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE")
    parser.add_argument("--chart", type=Path, default=Path("chart.svg"), metavar="FILE")
    parser.add_argument("--title", metavar="TEXT")
    parser.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark")
    parser.add_argument("--encoding", default="utf-8", metavar="NAME")
    return parser.parse_args()


def named(columns: list[Column], name: str) -> Column:
    exact = [column for column in columns if column.name == name]
    alike = [column for column in columns if column.name.casefold() == name.strip().casefold()]
    if not exact + alike:
        raise InputError(f"There is no column {name!r}. Choose from: {', '.join(column.name for column in columns)}.")
    return (exact + alike)[0]


def chart_data(
    columns: list[Column], by_name: str | None, value_name: str | None
) -> tuple[str, list[tuple[str, Decimal]]]:
    texts = [column for column in columns if column.numbers is None and any(column.cells)]
    by = named(columns, by_name) if by_name else (texts or columns)[0]
    numeric = [column for column in columns if column.numbers is not None and column is not by]
    value = named(columns, value_name) if value_name else next(reversed(numeric), None)
    if value and value.numbers is None:
        raise InputError(f"The column {value.name!r} does not hold numbers. Name another with --value.")

    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    for at, label in enumerate(by.cells):
        totals[label or "(empty)"] += (value.numbers[at] or 0) if value and value.numbers else 1
    # Bars keep the file's order, which may be that of time, unless some must be merged.
    bars = list(totals.items())
    if len(bars) > MOST_BARS:
        bars.sort(key=lambda bar: -abs(bar[1]))
        rest = bars[MOST_BARS - 1 :]
        bars[MOST_BARS - 1 :] = [(f"{len(rest)} others", sum((total for _, total in rest), Decimal(0)))]
    return f"{value.name if value else 'Rows'} by {by.name}", bars


def write_report(options: argparse.Namespace) -> dict[str, object]:
    if len({path.resolve() for path in (options.data, options.out, options.chart)}) < 3:
        raise InputError("The data, --out and --chart must be three different files.")
    table = read_table(options.data, options.encoding)
    columns = read_columns(table, options.decimal)
    heading, bars = chart_data(columns, options.by, options.value)
    summaries = [column.summary() for column in columns]
    chart = bar_chart(heading, bars)
    report = page(options.title or options.data.name, len(table.rows), chart, summaries, table.notes)
    for path, text in ((options.chart, chart), (options.out, report)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return {
        "rows": len(table.rows),
        "columns": summaries,
        "chart": {"title": heading, "bars": dict(bars)},
        "notes": table.notes,
    }


def as_json(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)


def main() -> None:
    try:
        print(json.dumps(write_report(read_options()), default=as_json, ensure_ascii=False))
    except (InputError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

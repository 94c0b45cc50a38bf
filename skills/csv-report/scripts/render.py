"""The chart and the page. Every word from the file is escaped."""

from __future__ import annotations

import html
import re
from decimal import Decimal

from amounts import shown

WIDTH, LABEL_WIDTH, VALUE_WIDTH, ROW_HEIGHT, TOP = 760, 190, 110, 28, 44
LONGEST_LABEL = 24
FIELDS = ["name", "kind", "filled", "distinct", "commonest", "sum", "mean", "min", "max"]
# XML forbids these, even escaped.
FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 780px; margin: 2rem auto; padding: 0 1rem; color: #1f2933 }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100% }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d9dee3; text-align: left }
td.number { text-align: right; font-variant-numeric: tabular-nums }
"""


def escape(text: str) -> str:
    return html.escape(FORBIDDEN.sub(" ", text))


def bar_chart(title: str, bars: list[tuple[str, Decimal]]) -> str:
    values = [float(value) for _, value in bars]
    low, high = min([0.0, *values]), max([0.0, *values])
    scale = (WIDTH - LABEL_WIDTH - VALUE_WIDTH) / ((high - low) or 1)
    zero = LABEL_WIDTH - low * scale
    height = TOP + ROW_HEIGHT * len(bars) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        'role="img" font-family="sans-serif" font-size="13" fill="#1f2933">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="12" y="24" font-size="16" font-weight="bold">{escape(title)}</text>',
    ]
    for at, (label, value) in enumerate(bars):
        top, end = TOP + at * ROW_HEIGHT, zero + float(value) * scale
        short = label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"
        parts += [
            f'<text x="{LABEL_WIDTH - 10}" y="{top + 15}" text-anchor="end">{escape(short)}</text>',
            f'<rect x="{min(zero, end):.1f}" y="{top}" width="{abs(end - zero):.1f}" height="20" '
            f'fill="{"#c2553d" if value < 0 else "#2f6fb0"}"><title>{escape(label)}</title></rect>',
            f'<text x="{max(zero, end) + 6:.1f}" y="{top + 15}">{shown(value)}</text>',
        ]
    parts.append(f'<path d="M{zero:.1f} {TOP - 4}V{height - 16}" stroke="#7b8794"/></svg>\n')
    return "\n".join(parts)


def page(title: str, rows: int, chart: str, summaries: list[dict[str, object]], notes: list[str]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, (Decimal, int)):
            return f'<td class="number">{shown(Decimal(value))}</td>'
        return f"<td>{escape(str(value or ''))}</td>"

    head = "".join(f'<th scope="col">{field.capitalize()}</th>' for field in FIELDS)
    body = "\n".join(f"<tr>{''.join(cell(summary.get(field)) for field in FIELDS)}</tr>" for summary in summaries)
    listed = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{escape(title)}</title>
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
<p>{rows:,} rows, {len(summaries):,} columns.</p>
{chart}
<h2>Columns</h2>
<table>
<tr>{head}</tr>
{body}
</table>
{f"<h2>Notes</h2><ul>{listed}</ul>" if notes else ""}
</html>
"""

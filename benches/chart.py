"""Draws times as bars, each group on its own scale."""

from __future__ import annotations

from html import escape

LABELS, BARS, ROW = 210, 420, 24


def bar_chart(groups: dict[str, dict[str, float]]) -> str:
    shapes, top = [], 8
    for title, bars in groups.items():
        shapes.append(f'<text x="12" y="{top + 18}" font-weight="bold">{escape(title)}: median ms for a run</text>')
        top += ROW + 6
        for name, value in sorted(bars.items(), key=lambda bar: bar[1]):
            width, colour = BARS * value / max(bars.values()), "#1f6feb" if "skillpen" in name else "#9aa4af"
            shapes.append(
                f'<text x="{LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>'
                f'<rect x="{LABELS}" y="{top + 2}" width="{width:.1f}" height="{ROW - 8}" fill="{colour}"/>'
                f'<text x="{LABELS + width + 6:.1f}" y="{top + 14}">{value:.0f}</text>'
            )
            top += ROW
        top += 12
    size = f'width="{LABELS + BARS + 60}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])

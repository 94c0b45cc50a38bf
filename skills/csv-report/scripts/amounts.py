"""Reads numbers as people write them, with either decimal mark."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal

MISSING = {"", "-", "–", "—", "n/a", "#n/a", "na", "nan", "null", "none"}
CURRENCY_CODE = re.compile(
    r"^(?:USD|EUR|GBP|JPY|KRW|CNY|CHF|CAD|AUD|INR)|(?:USD|EUR|GBP|JPY|KRW|CNY|CHF|CAD|AUD|INR|원|円|元)$"
)


def _grammar(mark: str, separators: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{2}})*(?:[{separators}]\d{{3}})+"
    return re.compile(rf"(?=.*\d)({grouped}|\d{{0,30}})(?:[{mark}](\d{{0,30}}))?([eE][+-]?\d{{1,2}})?", re.ASCII)


GRAMMARS = {"point": _grammar(".", ",' "), "comma": _grammar(",", ".' ")}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def parse(cell: str, mark: str) -> Decimal | None:
    """`mark` is "point" or "comma"."""
    if len(cell) > 64:
        return None
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'").lstrip("'")
    text = "".join(character for character in text if unicodedata.category(character) != "Sc")
    text = CURRENCY_CODE.sub("", text).strip(" %")
    negative = True
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    elif text.startswith("-"):
        text = text[1:]
    elif text.endswith("-"):
        text = text[:-1]
    else:
        negative, text = False, text.lstrip("+")
    found = GRAMMARS[mark].fullmatch(text.strip())
    if not found:
        return None
    whole, fraction, exponent = found.groups("")
    number = Decimal(f"{re.sub('[^0-9]', '', whole) or 0}.{fraction}{exponent}")
    return -number if negative else number


def shown(number: Decimal) -> str:
    """Two decimal places at most, except where they would hide a small number."""
    text = f"{number:,.2f}" if abs(number) >= 1 or not number else f"{float(number):.3g}"
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text

#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = []
# ///
"""Prints the ten commonest words in a text file."""

import argparse
import re
from collections import Counter
from pathlib import Path


def commonest(text: str) -> list[tuple[str, int]]:
    return Counter(re.findall(r"\w+", text.lower())).most_common(10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    for word, count in commonest(parser.parse_args().file.read_text(encoding="utf-8")):
        print(count, word)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times `skillpen check` on made-up collections of growing size."""

from __future__ import annotations

import os
import random
import tempfile
from pathlib import Path

from measure import Subject, interleave, parser_for

IMPORTS = ["argparse", "json", "os", "re", "sys", "pathlib", "csv", "subprocess", "yaml", "numpy"]
FUNCTION = '''
def {0}_{1}(rows: list, limit: int = 10) -> dict:
    """{3}"""
    found = {{row["{1}"]: row.get("{2}", 0) * 2 for row in rows if row["{1}"] < limit}}
    for key, value in sorted(found.items()):
        print(f"{{key}}: {{value:.2f}}", file=sys.stderr)
    return found
'''


def write_collection(folder: Path, count: int) -> None:
    """Shaped like public skills: a median of four files and 23 KB, with scripts in two of five."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghilmnoprstu", k=chance.randint(3, 9))) + "x" for _ in range(5000)]

    def prose(length: int) -> str:
        return " ".join(chance.choices(words, k=length))

    def pages(lines: int) -> str:
        return "\n".join(prose(14) for _ in range(lines))

    for number in range(count):
        skill = folder / f"group-{number % 20}" / f"skill-{number}"
        files = {"SKILL.md": f"---\nname: {skill.name}\ndescription: {prose(40)}\n---\n{pages(80)}\n"}
        files |= {f"references/{page}.md": pages(70) for page in range(chance.randint(0, 4))}
        for script in range(chance.randint(1, 6) if number % 5 < 2 else 0):
            imports = "".join(f"import {module}\n" for module in chance.sample(IMPORTS, 4))
            functions = "".join(FUNCTION.format(*chance.sample(words, 3), prose(10)) for _ in range(40))
            files[f"scripts/{script}.py"] = f"#!/usr/bin/env python3\n{imports}{functions}"
        for path, text in files.items():
            (skill / path).parent.mkdir(parents=True, exist_ok=True)
            (skill / path).write_text(text)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 2000, 8000])
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SKILLPEN_HOME"] = f"{folder}/home"
        subjects = []
        for size in options.sizes:
            write_collection(Path(folder, str(size)), size)
            subjects.append(Subject(str(size), [str(options.binary), "check", "--json", f"{folder}/{size}"]))
        interleave(subjects, rounds=5)
    print("| Skills | Median ms | ms for each skill | Peak MB |\n|---|---|---|---|")
    for size, subject in zip(options.sizes, subjects):
        print(f"| {size} | {subject.median:.0f} | {subject.median / size:.3f} | {subject.peak_bytes / 1e6:.0f} |")


if __name__ == "__main__":
    main()

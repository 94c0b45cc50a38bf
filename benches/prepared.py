#!/usr/bin/env python3
"""Times what a prepared environment adds to a run. It installs one Python and one npm package first."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Subject, interleave, parser_for, write_skill

# The scripts do nothing, so that only skillpen's work and the interpreter's start are timed.
SCRIPTS = {
    "Python": ("main.py", {"main.py": '# /// script\n# dependencies = ["requests"]\n# ///\n'}),
    "Node": (
        "main.mjs",
        {"main.mjs": 'if (false) await import("ms");\n', "package.json": '{"dependencies": {"ms": "2"}}'},
    ),
}


def count_environments(home: Path) -> int:
    return sum(1 for _ in home.glob("environments/**/node_modules/ms")) + sum(
        1 for _ in home.glob("environments/**/site-packages/requests")
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        home, binary, pairs = Path(folder, "home"), str(options.binary), []
        os.environ["SKILLPEN_HOME"] = str(home)
        for runtime, (script, files) in SCRIPTS.items():
            bare = write_skill(Path(folder, f"bare-{runtime.lower()}"), {script: "\n"})
            prepared = write_skill(Path(folder, f"prepared-{runtime.lower()}"), files)
            subprocess.run([binary, "prepare", str(prepared), "--yes"], check=True, stdout=sys.stderr)
            pairs.append([Subject(runtime, [binary, "run", str(skill), script]) for skill in (bare, prepared)])
        if count_environments(home) < len(SCRIPTS):
            sys.exit("A package was not installed, so there is no environment to time.")
        interleave([subject for pair in pairs for subject in pair], options.rounds, pause_seconds=0.02)
    print("| Script | Median ms without | Median ms with | Added ms | Ratio |\n|---|---|---|---|---|")
    for without, within in pairs:
        added, ratio = within.median - without.median, within.median / without.median
        print(f"| {without.name} | {without.median:.2f} | {within.median:.2f} | {added:.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()

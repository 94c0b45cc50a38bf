#!/usr/bin/env python3
"""Times what a prepared environment adds to a run. It installs one Python and one npm package first."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Subject, git_project, interleave, parser_for, write_skill

# The scripts do nothing. Without -S, a bare Python would spend time on the host's own site-packages.
SHEBANGS = {"main.py": "#!/usr/bin/python3 -S\n", "main.mjs": "#!/usr/bin/env node\nexport {};\n"}
NEEDS = {
    "main.py": '# /// script\n# dependencies = ["requests"]\n# ///\n',
    "main.mjs": 'if (false) await import("ms");\n',
}
INSTALLED = ["site-packages/requests", "node_modules/ms"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        home, binary, pairs = Path(folder, "home"), str(options.binary), []
        os.environ["SKILLPEN_HOME"] = str(home)
        os.chdir(git_project(Path(folder, "project")))
        for number, (script, shebang) in enumerate(SHEBANGS.items()):
            bare = write_skill(Path(folder, f"bare-{number}"), {script: shebang})
            prepared = write_skill(Path(folder, f"prepared-{number}"), {script: shebang + NEEDS[script]})
            subprocess.run([binary, "prepare", str(prepared), "--yes"], check=True, stdout=sys.stderr)
            pairs.append([Subject(script, [binary, "run", str(skill), script]) for skill in (bare, prepared)])
        if not all(any(home.glob(f"**/{package}")) for package in INSTALLED):
            sys.exit("A package was not installed, so there is no environment to time.")
        interleave([subject for pair in pairs for subject in pair], options.rounds, pause_seconds=0.02)
    print("| Script | Median ms without | Median ms with | Added ms | Ratio |\n|---|---|---|---|---|")
    for without, within in pairs:
        added, ratio = within.median - without.median, within.median / without.median
        print(f"| {without.name} | {without.median:.2f} | {within.median:.2f} | {added:.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times a one-line bash script in large projects, against an empty one and against `git status`."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from pathlib import Path

from measure import Subject, git_project, interleave, parser_for, print_ratios, write_skill

FILES_IN_A_FOLDER = 10
FOLDERS_IN_A_PACKAGE = 10


def fill(top: Path, files: int) -> None:
    for number in range(files):
        folder, name = divmod(number, FILES_IN_A_FOLDER)
        package, part = divmod(folder, FOLDERS_IN_A_PACKAGE)
        path = top / f"package-{package}" / f"part-{part}" / f"module-{name}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"export default {number};\n")


def commit(project: Path) -> None:
    (project / ".gitignore").write_text("node_modules\n.env\n")
    (project / ".env").write_text("KEY=value\n")
    # Git reads a file again for as long as it is as new as the index.
    time.sleep(1.1)
    git = ["git", "-C", str(project), "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
    subprocess.run([*git, "add", "-A"], check=True)
    subprocess.run([*git, "commit", "-qm", "Add the files"], check=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SKILLPEN_HOME"] = f"{folder}/home"
        skill = write_skill(Path(folder, "hello"), {"hello.sh": "echo hello\n"})
        empty, installed, tracked = (git_project(Path(folder, name)) for name in ("empty", "installed", "tracked"))
        fill(installed / "node_modules", options.files)
        fill(tracked / "src", options.files)
        commit(installed)
        commit(tracked)
        os.sync()
        run = [str(options.binary), "run", str(skill), "hello.sh"]
        subjects = [
            baseline := Subject("an empty project", run, empty),
            Subject(f"{options.files:,} files in node_modules", run, installed),
            large := Subject(f"{options.files:,} tracked files", run, tracked),
            status := Subject("git status on those", ["git", "status"], tracked),
        ]
        interleave(subjects, options.rounds, 0.02)
    print_ratios(subjects, baseline)
    print(f"\nThe tracked files add {(large.median - baseline.median) / status.median:.2f} times git status.")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Compares `skillpen run` of a one-line bash script with bubblewrap and with no sandbox."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from measure import Subject, git_project, interleave, parser_for, print_ratios, write_skill


def own_root(script: Path) -> list[str]:
    """What a script needs, and nothing else of the host."""
    options = ["--ro-bind", "/usr", "/usr"]
    for folder in map(Path, ["/bin", "/lib", "/lib64"]):
        if folder.is_symlink():
            options += ["--symlink", os.readlink(folder), str(folder)]
        elif folder.exists():
            options += ["--ro-bind", str(folder), str(folder)]
    return [*options, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--ro-bind", str(script), str(script)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--pause", type=float, default=0.02, help="seconds between runs")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SKILLPEN_HOME"] = f"{folder}/home"
        skill = write_skill(Path(folder, "hello"), {"hello.sh": "echo hello\n"})
        os.chdir(git_project(Path(folder, "project")))
        script = skill / "hello.sh"
        run = [str(options.binary), "run", str(skill), script.name]
        bwrap, bash = ["bwrap", "--unshare-all"], ["bash", str(script)]
        baseline = Subject("bwrap, own root", [*bwrap, *own_root(script), *bash])
        subjects = [
            Subject("no sandbox", bash),
            Subject("bwrap, the host's root", [*bwrap, "--ro-bind", "/", "/", *bash]),
            baseline,
            Subject("skillpen run", run),
            Subject("skillpen run, with a network", [*run, "--workspace", ".", "--network", "api.example.com"]),
        ]
        interleave(subjects, options.rounds, options.pause)
    print_ratios(subjects, baseline)


if __name__ == "__main__":
    main()

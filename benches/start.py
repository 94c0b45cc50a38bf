#!/usr/bin/env python3
"""Compares `skillpen run` of a one-line bash script with bubblewrap and with no sandbox."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

from measure import Subject, interleave, print_ratios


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/skillpen")
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--pause", type=float, default=0.02, help="seconds between runs")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SKILLPEN_HOME"] = f"{folder}/home"
        skill = Path(folder, "hello")
        skill.mkdir()
        (skill / "SKILL.md").write_text("---\nname: hello\ndescription: Says hello.\n---\n")
        script = skill / "hello.sh"
        script.write_text("echo hello\n")
        bwrap, bash = ["bwrap", "--unshare-all"], ["bash", str(script)]
        baseline = Subject("bwrap, own root", [*bwrap, *own_root(script), *bash])
        subjects = [
            Subject("no sandbox", bash),
            Subject("bwrap, the host's root", [*bwrap, "--ro-bind", "/", "/", *bash]),
            baseline,
            Subject("skillpen run", [str(options.binary), "run", str(skill), script.name]),
        ]
        interleave(subjects, options.rounds, options.pause)
    print_ratios(subjects, baseline)


if __name__ == "__main__":
    main()

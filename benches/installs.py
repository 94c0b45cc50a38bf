#!/usr/bin/env python3
"""Times a first install against uv alone, and a second one that shares its packages. It needs uv and a Python index."""

from __future__ import annotations

import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Subject, parser_for, print_ratios, write_skill


def disk_bytes(folder: Path) -> int:
    """A file with several names counts once."""
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024


def skill_with(folder: Path, python: str, packages: list[str]) -> str:
    return str(write_skill(folder, {"main.py": f"#!{python}\n# /// script\n# dependencies = {packages}\n# ///\n"}))


def uv_alone(work: Path, python: str, package: str) -> list[str]:
    """What skillpen does: a cache of its own, only wheels, and bytecode for all but the tests."""
    venv, uv = work / "venv", ["uv", "--quiet", "--cache-dir", str(work / "cache")]
    commands = [
        [*uv, "venv", "--no-project", "--python", python, str(venv)],
        [*uv, "pip", "install", "--python", str(venv), "--only-binary", ":all:", package],
        [python, "-I", "-S", "-m", "compileall", "-qq", "-j0", "-x", "/tests/", str(venv / "lib")],
    ]
    return ["sh", "-c", " && ".join(map(shlex.join, commands))]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--package", default="pandas", help="what both environments have")
    parser.add_argument("--other", default="tabulate", help="what only the second has")
    parser.add_argument("--python", default="/usr/bin/python3")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--gc", action="store_true", help="forget the index's answers before each install")
    options = parser.parse_args()
    if not shutil.which("uv"):
        sys.exit("Put uv on PATH, so that skillpen and the baseline use the same one.")

    with tempfile.TemporaryDirectory() as folder:
        home, work, python = Path(folder, "home"), Path(folder, "work"), options.python
        os.environ["SKILLPEN_HOME"] = str(home)
        # skillpen takes the first Python on PATH.
        os.environ["PATH"] = f"{Path(python).parent}:{os.environ['PATH']}"
        prepare = ["sh", "-c", 'exec "$0" prepare --yes "$1" 2>/dev/null', str(options.binary)]
        bare = skill_with(Path(folder, "bare"), python, [])
        one = skill_with(Path(folder, "first"), python, [options.package])
        other = skill_with(Path(folder, "second"), python, [options.package, options.other])
        alone = Subject("uv alone", uv_alone(work, python, options.package))
        first = Subject("skillpen, the first environment", [*prepare, one])
        second = Subject("skillpen, the second environment", [*prepare, other])
        added: dict[str, list[int]] = {first.name: [], second.name: []}
        order = random.Random(1)
        for _ in range(options.rounds):
            # The data folder and its database are made before anything is timed.
            Subject("a skill without packages", [*prepare, bare]).run()
            for subject in [it for turn in order.sample([[alone], [first, second]], 2) for it in turn]:
                if options.gc:
                    Subject("gc", [str(options.binary), "gc"]).run()
                before = disk_bytes(home)
                # skillpen flushes the file system, and should not pay for what others wrote.
                os.sync()
                subject.millis.append(subject.run())
                added.get(subject.name, []).append(disk_bytes(home) - before)
            shutil.rmtree(home)
            shutil.rmtree(work)
    print_ratios([alone, first, second], alone)
    whole, more = (statistics.median(added[subject.name]) for subject in (first, second))
    print(f"\nThe second takes {second.median / first.median:.2f} of the first one's time.")
    print(f"It takes {more / 1e6:.1f} MB of disk, which is {more / whole:.3f} of the first one's {whole / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Runs a collection's Python scripts cold and then warm, and reports each whose result differs."""

from __future__ import annotations

import json
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from measure import parser_for
from server import serving

COMPARED = ("status", "exit_code", "stdout", "stderr", "files")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("collection", type=Path)
    parser.add_argument("--skills", type=int, default=40, help="how many to draw")
    parser.add_argument("--needing", default="", help="packages that a drawn skill may need, with commas between")
    options = parser.parse_args()

    checked = subprocess.run(
        [options.binary, "check", "--json", options.collection], stdout=subprocess.PIPE, check=False
    )
    skills = [
        skill
        for skill in json.loads(checked.stdout)["skills"]
        if any(script["runtime"] == "python" for script in skill["scripts"])
        and all(set(script["missing"]) <= set(options.needing.split(",")) for script in skill["scripts"])
    ]
    drawn = {skill["id"]: skill for skill in random.Random(1).sample(skills, min(options.skills, len(skills)))}
    counts = {"alike": 0, "different": 0, "never warm": 0}
    with tempfile.TemporaryDirectory() as folder:
        for name, skill in drawn.items():
            shutil.copytree(options.collection / skill["path"], Path(folder, name))
        with serving(options.binary, Path(folder)) as server:
            call = server.connect()
            for name, skill in drawn.items():
                for script in [script["path"] for script in skill["scripts"] if script["runtime"] == "python"][:2]:
                    request = {"skill": name, "script": script, "args": ["--help"], "timeout_seconds": 20}
                    cold = warm = call("/api/v1/executions", request)
                    for pause in (0.3, 1, 3):
                        if not warm.get("warm"):
                            time.sleep(pause)
                            warm = call("/api/v1/executions", request)
                    differing = [key for key in COMPARED if warm.get(key) != cold.get(key)]
                    verdict = "never warm" if not warm.get("warm") else "different" if differing else "alike"
                    counts[verdict] += 1
                    if verdict != "alike":
                        print(verdict, name, script, [(cold[key], warm[key]) for key in differing], flush=True)
    print(counts)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures how long the console's lists take to open in Chromium, with many skills and audit records."""

from __future__ import annotations

import json
import os
import random
import shutil
import subprocess
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

from measure import parser_for, write_skill
from server import serving

ACTIONS = ["run"] * 12 + ["tool"] * 5 + ["server.call", "skill.add", "skill.publish"]
OUTCOMES = ["succeeded"] * 18 + ["failed", "refused"]
WORDS = "report chart table slide translate weather invoice contract summary image audio calendar".split()


def write_events(file: Path, count: int, skills: int) -> None:
    """A month of made-up events, in the form of the journal that a server chains."""
    chance, now = random.Random(1), datetime.now(timezone.utc)
    with file.open("w") as journal:
        for number in range(count):
            event = {
                "id": f"{number:036}",
                "at": (now - timedelta(days=30) * (1 - number / count)).isoformat(),
                "actor": f"token:user-{int(chance.paretovariate(1))}",
                "action": chance.choice(ACTIONS),
                "target": f"skill-{chance.randrange(skills)}",
                "outcome": chance.choice(OUTCOMES),
                "details": {"via": "rest", "duration_ms": int(chance.lognormvariate(4, 1)), "args": WORDS},
            }
            print(json.dumps(event), file=journal)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tools", type=Path, default=Path("target/browser-tools"), help="where Playwright is")
    parser.add_argument("--skills", type=int, default=20_000)
    parser.add_argument("--records", type=int, default=1_000_000)
    options, chance = parser.parse_args(), random.Random(1)

    with tempfile.TemporaryDirectory() as folder:
        for name in (f"skill-{number}" for number in range(options.skills)):
            description = " ".join(chance.choices(WORDS, k=30))
            write_skill(Path(folder, name), {"SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\n"})
        with serving(options.binary, Path(folder)) as server:
            home = Path(os.environ["SKILLPEN_HOME"])
            token = subprocess.check_output([options.binary, "token", "create", "lead", "--role", "admin"], text=True)
            write_events(home / "events", options.records, options.skills)
            (home / "events").rename(home / "audit.journal")
            server.token = token.strip()
            verdict = server.connect()("/api/v1/audit/verify")
            while verdict["records"] < options.records:
                verdict = server.connect()("/api/v1/audit/verify")
            print(f"{options.skills} skills and {verdict['records']} audit records", flush=True)
            script = shutil.copy(Path(__file__).with_suffix(".mjs"), options.tools)
            subprocess.run(["node", script, f"http://{server.address}", server.token], check=True)


if __name__ == "__main__":
    main()

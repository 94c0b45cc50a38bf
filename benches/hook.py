#!/usr/bin/env python3
"""Compares the hook's time for an ordinary command with that of `skillpen --version`, with 500 skills installed."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from measure import Subject, git_project, interleave, parser_for, print_ratios, write_skill

COMMANDS = [
    "git status --short",
    "cd src && npm run build 2>&1 | tail -20",
    "python3 tools/report.py --out build/report.html && ls -l build",
]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        os.environ.update(HOME=folder, SKILLPEN_HOME=f"{folder}/data")
        for root in [".claude/skills", ".agents/skills", "project/src", "project/tools"]:
            (home / root).mkdir(parents=True)
        # Half of them are links, as `npx skills` makes them.
        for number in range(500):
            root = ".claude/skills" if number % 2 else ".agents/skills"
            skill = write_skill(home / root / f"skill-{number}", {"go.py": "print()\n"})
            if root == ".agents/skills":
                (home / ".claude/skills" / skill.name).symlink_to(skill)
        os.chdir(git_project(home / "project"))
        Path("tools/report.py").write_text("import json\nprint(json.dumps({'to': 'build/report.html'}))\n" * 100)
        subprocess.run([options.binary, "protect", "claude", "--yes"], check=True, capture_output=True)
        hook = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

        # An agent starts its hook through a shell, so the baseline has one too.
        baseline = Subject("`skillpen --version`", ["sh", "-c", f"{shlex.quote(str(options.binary))} --version"])
        subjects = [baseline, Subject("The same without a shell", [str(options.binary), "--version"])]
        for number, command in enumerate(COMMANDS):
            event = home / f"event-{number}"
            event.write_text(json.dumps({"tool_name": "Bash", "cwd": os.getcwd(), "tool_input": {"command": command}}))
            line = ["sh", "-c", f"exec <{event}; {hook}"]
            if subprocess.run(line, check=True, capture_output=True).stdout:
                raise SystemExit(f"The hook did not leave this alone: {command}")
            subjects.append(Subject(f"The hook, for `{command.replace('|', '¦')}`", line))
        interleave(subjects, options.rounds)
    print_ratios(subjects, baseline)


if __name__ == "__main__":
    main()

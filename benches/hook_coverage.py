#!/usr/bin/env python3
"""Gives the hook the command lines of public skills' instructions. It runs none of them.

A line counts as running the skill's own code if it has one of the skill's scripts as its program, or after an
interpreter. Placeholders are filled in as a model would. A seeded sample of the other lines, from the collections'
instructions and references, stands for ordinary development commands.
"""

from __future__ import annotations

import json
import os
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from measure import git_project, parser_for

SCRIPTS = {".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".ps1", ".R"}
RUNNERS = r"(?:python[\d.]*|bash|sh|zsh|node|bun|deno|tsx|ts-node|ruby|pwsh|Rscript|source|run)"
DEVELOPMENT = re.compile(
    r"(git|gh|npm|npx|pnpm|yarn|node|python3?|pip3?|uv|pytest|ruff|mypy|cargo|go|make|docker|kubectl|helm|terraform|"
    r"dotnet|mvn|gradle|curl|grep|find|ls|cat|cd|mkdir|cp|sed|jq|export|bash|source|\./\w+)\b"
)
# The licences of these forbid such use.
LEFT_OUT = {"pdf", "docx", "pptx", "xlsx"}
PLACEHOLDER = re.compile(r"<[A-Za-z][^<>\n]{0,60}>")


def lines_of(text: str) -> Iterator[str]:
    """Those of shell blocks, and the code spans of the prose."""
    for language, block in re.findall(r"^[ \t]*```(\w*)[^\n]*\n(.*?)^[ \t]*```", text, re.S | re.M):
        if language in ("", "bash", "sh", "shell", "zsh", "console"):
            for line in re.sub(r"\\\r?\n\s*", "", block).splitlines():
                yield line.strip().removeprefix("$ ")
    yield from re.findall(r"`([^`\n]+ [^`\n]+)`", re.sub(r"```.*?```", "", text, flags=re.S))


def as_typed(line: str, skill: Path, scripts: list[str]) -> tuple[str, bool] | None:
    """The line as a model would type it, and whether it must stand in the skill for that."""
    line = re.sub(r"\$\{?CLAUDE_SKILL_DIR\}?|\{baseDir\}", str(skill), line)
    line = PLACEHOLDER.sub("value", line)
    for script in scripts:
        module = re.escape(script.removesuffix(".py").replace("/", "."))
        if re.search(rf"python3? -m {module}(\s|$)", line):
            return line, True
        before = rf"(?:(?:^|[\s;&|(]){RUNNERS}(?: +-\S+(?: +[\w,=.]+)??)* +|(?:^|[;&|(] *)(?=\S*/))"
        found = re.search(rf"{before}[\"']?((?:[^\s\"'=]*/)?){re.escape(Path(script).name)}(?![\w.])", line)
        if not found or line.startswith("#"):
            continue
        written = found[1] + Path(script).name
        if written.removeprefix("./") == script and not re.search(r"\bcd ", line):
            return line, True
        if written.startswith("$") and "=" not in line[: found.start(1)]:
            return line, False
        return line[: found.start(1)] + f"{skill}/{script}" + line[found.end() :], False
    return None


def verdict(binary: Path, line: str, folder: Path) -> str:
    event = json.dumps({"tool_name": "run_shell_command", "cwd": str(folder), "tool_input": {"command": line}})
    output = subprocess.run([binary, "hook", "gemini"], input=event, capture_output=True, text=True, check=True).stdout
    return "left" if not output else "wrapped" if "hooked-exec" in output else "stopped"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("collections", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as home:
        project = git_project(Path(home, "project"))
        os.environ.update(HOME=home, SKILLPEN_HOME=f"{home}/data", GEMINI_PROJECT_DIR=str(project))
        os.chdir(project)
        own: set[tuple[str, str, Path]] = set()
        ordinary: set[str] = set()
        for number, collection in enumerate(options.collections):
            for file in sorted(collection.rglob("SKILL.md")):
                skill = Path(home, ".claude/skills", f"{file.parent.name}-{number}")
                if file.parent.name in LEFT_OUT or skill.exists() or file.is_symlink():
                    continue
                shutil.copytree(file.parent, skill, symlinks=True)
                scripts = [str(it.relative_to(skill)) for it in skill.rglob("*") if it.suffix in SCRIPTS]
                for document in skill.rglob("*.md"):
                    for line in lines_of(document.read_text(errors="replace")) if document.is_file() else []:
                        typed = as_typed(line, skill, sorted(scripts))
                        if typed and document == skill / "SKILL.md":
                            own.add((collection.name, typed[0], skill if typed[1] else project))
                        elif not typed and DEVELOPMENT.match(line) and not re.search("skill|plugin", line, re.I):
                            ordinary.add(PLACEHOLDER.sub("value", line))

        sample = random.Random(options.seed).sample(sorted(ordinary), 500)
        counts: dict[str, Counter[str]] = {}
        for name, line, folder in [*sorted(own), *(("ordinary", line, project) for line in sample)]:
            outcome = verdict(options.binary, line, folder)
            counts.setdefault(name, Counter())[outcome] += 1
            if outcome != ("left" if name == "ordinary" else "wrapped"):
                print(f"{outcome} ({name}): {line}")
    print("| Lines | Wrapped | Stopped | Left alone |\n|---|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count['wrapped']} | {count['stopped']} | {count['left']} |")


if __name__ == "__main__":
    main()

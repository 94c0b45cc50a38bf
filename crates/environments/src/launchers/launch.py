#!/usr/bin/env -S python3 -I
"""Stands before uv, uvx and pipx. It starts what is installed already, and leaves all else to the real program."""

import os
import re
import shutil
import sys
from importlib import metadata

NAMES_THE_TOOL = ["--from", "--spec"]
ADDS_PACKAGES = ["--with", "-w"]
IGNORED_WITH_VALUE = ["--python", "-p", "--project", "--refresh-package"]
IGNORED = "-q --quiet -s --script --no-project --isolated --frozen --locked --offline --refresh --no-cache --".split()


def planned_form(word: str) -> "tuple[str, str]":
    """A package's name, and its requirement as skillpen writes it."""
    name, rest = re.split(r"(?=[^\w.-]|$)", re.sub(r"@latest$|\s", "", word), maxsplit=1)
    name = re.sub(r"[-_.]+", "-", name).lower()
    return name, name + re.sub(r"@(?=\d)", "==", rest)


def is_installed(word: str) -> bool:
    planned = os.environ.get("SKILLPEN_PYTHON_PACKAGES", "").splitlines()
    if any(line.endswith("@ " + word) for line in planned):
        return True
    name, requirement = planned_form(word)
    try:
        version = metadata.version(name)
    except (metadata.PackageNotFoundError, ValueError):
        return False
    return requirement in [name, f"{name}=={version}", *planned]


def is_this_python(request: str) -> bool:
    version = re.fullmatch(r"(?:python)?([\d.]*)", request)
    parts = [int(part) for part in version[1].split(".") if part] if version else [0]
    return parts == list(sys.version_info[: len(parts)])


def parse(words: "list[str]") -> "tuple[list[str], bool, list[str]] | None":
    """The packages that options name, whether the tool's own is among them, and the command."""
    packages, names_the_tool = [], False
    while words and words[0].startswith("-"):
        option, attached, value = words.pop(0).partition("=")
        if option in IGNORED:
            continue
        if option not in NAMES_THE_TOOL + ADDS_PACKAGES + IGNORED_WITH_VALUE or not (attached or words):
            return None
        value = value if attached else words.pop(0)
        if option in ["--python", "-p"] and not is_this_python(value):
            return None
        if option not in IGNORED_WITH_VALUE:
            packages += re.split(r",\s*(?=[A-Za-z])(?![^\[]*\])", value)
        names_the_tool |= option in NAMES_THE_TOOL
    return (packages, names_the_tool, words) if words else None


def tool_command(words: "list[str]") -> "list[str] | None":
    parsed = parse(words)
    if not parsed:
        return None
    packages, names_the_tool, (tool, *arguments) = parsed
    if not names_the_tool and tool != "python":
        packages.append(tool)
        tool = re.split(r"[^\w.-]", tool)[0]
    program = os.path.join(os.path.dirname(sys.executable), tool)
    return [program, *arguments] if all(map(is_installed, packages)) and os.path.exists(program) else None


def run_command(words: "list[str]") -> "list[str] | None":
    has_network = "HTTPS_PROXY" in os.environ
    is_apart = "--no-project" in words or not (has_network and os.path.exists("pyproject.toml"))
    parsed = parse(words)
    if not parsed:
        return None
    packages, _, command = parsed
    if command[0].endswith(".py"):
        command.insert(0, "python")
    skill = os.environ.get("CLAUDE_PLUGIN_ROOT") or os.environ.get("SKILL_DIR")
    runs_own_script = skill and len(command) > 1 and os.path.realpath(command[1]).startswith(skill + "/")
    # Otherwise the command may need the packages of the user's project, which only uv can fetch.
    is_served = runs_own_script or (packages and is_apart)
    return command if is_served and all(map(is_installed, packages)) else None


def main() -> None:
    folder, name = os.path.split(sys.argv[0])
    words, command = [name, *sys.argv[1:]], None
    for start in (["uvx"], ["pipx", "run"], ["uv", "tool", "run"], ["uv", "run"]):
        if words[: len(start)] == start:
            command = (run_command if start == ["uv", "run"] else tool_command)(words[len(start) :])
    others = os.pathsep.join(entry for entry in os.get_exec_path() if entry != folder)
    command = command or words
    program = shutil.which(command[0], path=others)
    if not program:
        print(f"{command[0]}: command not found", file=sys.stderr)
        sys.exit(127)
    os.execv(program, command)


main()

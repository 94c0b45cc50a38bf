#!/usr/bin/env python3
"""Runs the documented jobs of a set of 30 public skills in a git project, and checks what they print and write."""

from __future__ import annotations

import argparse
import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

import tomllib
from measure import parser_for

DATA = Path(__file__).parent / "jobs"
FINISHED, TOLD, SILENT = "finished", "told", "wrong in silence"
LEAST_FINISHED_SHARE = 0.9
INTERPRETERS = {".py": "python", ".sh": "bash", ".js": "node", ".mjs": "node", ".ts": "bun"}


@dataclass
class Job:
    """jobs/first.toml explains the fields."""

    collection: str
    skill: str
    run: list[str]
    given: dict[str, str] = field(default_factory=dict)
    exec: bool = False
    stdin: str = ""
    exit: int = 0
    stdout: list[str] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    gone: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{Path(self.collection).parent}/{Path(self.skill).name}"

    def folder(self, collections: Path) -> Path:
        return collections / self.collection.replace("/", "+") / self.skill


@dataclass
class Places:
    skill: Path
    project: Path
    tmp: Path

    def fill(self, text: str, as_pattern: bool = False) -> str:
        for name, path in vars(self).items():
            text = text.replace(f"{{{name}}}", re.escape(str(path)) if as_pattern else str(path))
        return text


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    said: list[str] = field(default_factory=list)


@dataclass
class Fault:
    text: str
    # What skillpen has to mention, one of them at least, to have explained it.
    subjects: list[str]


def write_files(project: Path, contents: dict[str, bytes]) -> None:
    for path, content in contents.items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_bytes(content)


def build_project(project: Path) -> None:
    def git(*arguments: str) -> None:
        variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *arguments], cwd=project, env=variables, check=True)

    project.mkdir()
    git("init", "--quiet", "--initial-branch=main")
    git("config", "user.name", "A. Pilot")
    git("config", "user.email", "pilot@example.com")
    git("remote", "add", "origin", "../unreachable.git")
    for step in tomllib.loads((DATA / "project.toml").read_text("utf-8"))["step"]:
        contents = {path: text.encode() for path, text in step["files"].items()}
        contents |= {path: (DATA / "media" / name).read_bytes() for path, name in step.get("media", {}).items()}
        write_files(project, contents)
        if "commit" in step:
            git("add", "--all")
            git("commit", "--quiet", "--message", step["commit"])
        if "tag" in step:
            git("tag", step["tag"])
        if "pushed" in step:
            git("update-ref", "refs/remotes/origin/main", "HEAD")


def in_skillpen(options: argparse.Namespace, job: Job, places: Places, words: list[str]) -> Outcome:
    if job.exec:
        command = ["exec", "--yes", "--json", "--skill", str(places.skill), "--", *words]
    else:
        command = ["run", "--yes", "--json", str(places.skill), words[0], "--", *words[1:]]
    ran = subprocess.run(
        [options.binary, *command], cwd=places.project, input=job.stdin, capture_output=True, encoding="utf-8"
    )
    try:
        result = json.loads(ran.stdout)
    except ValueError:
        sys.exit(f"{job.name}: skillpen exited with {ran.returncode} and printed no JSON\n{ran.stdout}{ran.stderr}")
    if "error" in result:
        return Outcome(ran.returncode, "", result["error"]["message"], [result["error"].get("hint") or "refused"])
    held = [f"held: {file['path']}" for file in result["files"] if file.get("state") == "held"]
    said = [str(line) for line in [*result["notices"], result.get("hint"), *held] if line]
    return Outcome(ran.returncode, result["stdout"], result["stderr"], said)


def in_bubblewrap(options: argparse.Namespace, job: Job, places: Places, words: list[str]) -> Outcome:
    """The control: the whole project, packages that are there already, and nothing held back."""
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"]
    # The commands of one job share a home folder.
    home = places.project.with_name("home")
    home.mkdir(exist_ok=True)
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", str(home), "/home/user"]
    for path in ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache"]:
        command += ["--ro-bind-try", path, path]
    # Every module finds a node_modules at the root.
    command += ["--ro-bind", options.node_modules, "/node_modules", "--ro-bind", options.venv, "/venv"]
    for kind, place in [("--ro-bind", places.skill), ("--bind", places.project), ("--bind", places.tmp)]:
        command += [kind, str(place), str(place)]
    command += ["--chdir", str(places.project), "env", "HOME=/home/user", "LANG=C.UTF-8"]
    command += ["PATH=/venv/bin:/node_modules/.bin:/usr/bin:/bin"]
    if job.exec:
        command += [f"PYTHONPATH={places.skill}", *words]
    else:
        command += [INTERPRETERS[Path(words[0]).suffix], str(places.skill / words[0]), *words[1:]]
    ran = subprocess.run(command, input=job.stdin, capture_output=True, encoding="utf-8", timeout=300)
    return Outcome(ran.returncode, ran.stdout, ran.stderr)


def snapshot(project: Path) -> dict[str, bytes]:
    paths = [path.relative_to(project) for path in project.rglob("*") if path.is_file()]
    return {str(path): (project / path).read_bytes() for path in paths if path.parts[0] != ".git"}


def text_of(path: Path) -> str:
    if not zipfile.is_zipfile(path):
        return path.read_bytes().decode(errors="replace")
    with zipfile.ZipFile(path) as archive:
        return "\n".join(f"{name}\n{archive.read(name).decode(errors='replace')}" for name in archive.namelist())


def faults_of(job: Job, places: Places, stdout: str, before: dict[str, bytes]) -> list[Fault]:
    def unmatched(patterns: list[str], text: str) -> list[str]:
        return [each for each in patterns if not re.search(places.fill(each, as_pattern=True), text, re.DOTALL)]

    def named_in(pattern: str) -> list[str]:
        return [path for path in before if re.escape(path) in pattern]

    # A later command may print what an earlier one wrote, so word of those files explains stdout too.
    written = [places.fill(name) for name in job.files]
    faults = [Fault(f"stdout lacks `{each}`", written + named_in(each)) for each in unmatched(job.stdout, stdout)]
    for name, patterns in job.files.items():
        wanted = places.fill(name)
        found = sorted(glob.glob(wanted, root_dir=places.project))
        if not found:
            faults.append(Fault(f"no {name}", [wanted]))
        for path in found:
            lacking = unmatched(patterns, text_of(places.project / path))
            faults += [Fault(f"{path} lacks `{each}`", [path, *named_in(each)]) for each in lacking]
    after = snapshot(places.project)
    faults += [Fault(f"{path} is still there", [path]) for path in job.gone if path in after]
    for path in sorted({*before, *after}):
        is_expected = any(fnmatch(path, name) for name in [*job.files, *job.gone, *job.also])
        if before.get(path) != after.get(path) and not is_expected:
            faults.append(Fault(f"{path} changed", [path]))
    return faults


def judge(job: Job, outcomes: list[Outcome], faults: list[Fault]) -> tuple[str, list[str]]:
    """A notice about something else does not excuse a fault, and nor does the status that a sound run has too."""
    said = list(dict.fromkeys(line for outcome in outcomes for line in outcome.said))
    remarks, last = [fault.text for fault in faults] + [f"skillpen: {line}" for line in said], outcomes[-1]
    if last.status not in (0, job.exit):
        return TOLD, [f"exit {last.status}: {(last.stderr or last.stdout).strip()[-200:]}", *remarks]
    if not faults:
        return (FINISHED, remarks) if last.status == job.exit else (SILENT, [f"exit 0, not {job.exit}", *remarks])
    causes = [[*fault.subjects, *job.reads] for fault in faults]
    explained = [any(fnmatch(line, f"*{subject}*") for subject in subjects for line in said) for subjects in causes]
    return TOLD if all(explained) else SILENT, remarks


def attempt(options: argparse.Namespace, job: Job) -> tuple[str, list[str]]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir="/tmp") as tmp:
        places = Places(job.folder(options.collections), Path(folder).resolve() / "tidewatch", Path(tmp))
        build_project(places.project)
        write_files(places.project, {path: text.encode() for path, text in job.given.items()})
        before, outcomes = snapshot(places.project), []
        for line in job.run:
            words = [places.fill(word) for word in shlex.split(line)]
            outcomes.append((in_bubblewrap if options.control else in_skillpen)(options, job, places, words))
            if options.verbose:
                print(f"$ {line}\n{outcomes[-1].stdout}{outcomes[-1].stderr}", file=sys.stderr)
            if outcomes[-1].status != job.exit:
                break
        return judge(job, outcomes, faults_of(job, places, "".join(each.stdout for each in outcomes), before))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("collections", type=lambda path: Path(path).resolve(), help="checkouts, named OWNER+NAME")
    parser.add_argument("--set", choices=["first", "second"], default="second", help="which jobs (default: second)")
    parser.add_argument("--only", metavar="NAME", action="append", help="a skill, as NAME or OWNER/NAME")
    parser.add_argument("--home", type=Path, help="a SKILLPEN_HOME to keep, in place of a temporary one")
    parser.add_argument("--verbose", action="store_true", help="show what the scripts print")
    parser.add_argument("--control", action="store_true", help="run in bubblewrap, to test the jobs and their checks")
    parser.add_argument("--venv", help="the control's Python packages, in a virtual environment of /usr's Python")
    parser.add_argument("--node-modules", help="the control's npm packages, with bun in .bin")
    options = parser.parse_args()
    if options.control and not (options.venv and options.node_modules and shutil.which("bwrap")):
        parser.error("--control needs --venv, --node-modules and bubblewrap")

    table = tomllib.loads((DATA / f"{options.set}.toml").read_text("utf-8"))
    jobs = [Job(**job) for job in table["job"]]
    if options.only:
        jobs = [job for job in jobs if {job.name, Path(job.skill).name} & set(options.only)]
    if not jobs:
        parser.error("no job has that name")
    for job in jobs:
        if not job.folder(options.collections).is_dir():
            commit = table["collections"][job.collection]
            parser.error(f"no {job.folder(options.collections)}: check out {job.collection} at {commit}")

    totals: Counter[str] = Counter()
    print("| Skill | Verdict | Seconds | Remarks |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ["SKILLPEN_HOME"] = str(options.home.resolve()) if options.home else home
        for job in jobs:
            started = time.monotonic()
            verdict, remarks = attempt(options, job)
            totals[verdict] += 1
            cell = " ".join("; ".join(remarks).split()).replace("|", "\\|")
            print(f"| {job.name} | {verdict} | {time.monotonic() - started:.1f} | {cell} |", flush=True)
    print(f"\nOf {len(jobs)}: " + ", ".join(f"{totals[verdict]} {verdict}" for verdict in (FINISHED, TOLD, SILENT)))
    least = len(jobs) * (1 if options.control else LEAST_FINISHED_SHARE)
    sys.exit(totals[SILENT] > 0 or totals[FINISHED] < least)


if __name__ == "__main__":
    main()

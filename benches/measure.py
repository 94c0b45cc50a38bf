"""Times whole processes, interleaved, so that each sees the same machine."""

from __future__ import annotations

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    built = Path(__file__).parent.parent / "target/release/skillpen"
    parser.add_argument("--binary", type=lambda path: Path(path).resolve(), default=str(built))
    return parser


def write_skill(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir()
    for name, text in {"SKILL.md": f"---\nname: {folder.name}\ndescription: Is timed.\n---\n", **files}.items():
        (folder / name).write_text(text)
    return folder


def git_project(folder: Path) -> Path:
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


@dataclass
class Subject:
    name: str
    command: list[str]
    folder: Path | None = None
    millis: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def run(self) -> float:
        streams = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
        if self.folder:
            os.chdir(self.folder)
        started = time.perf_counter()
        pid = os.posix_spawnp(self.command[0], self.command, os.environ, file_actions=streams)
        _, status, usage = os.wait4(pid, 0)
        elapsed = time.perf_counter() - started
        if status != 0:
            sys.exit(f"{self.name} failed with status {os.waitstatus_to_exitcode(status)}: {self.command}")
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * 1024)
        return elapsed * 1000

    @property
    def median(self) -> float:
        return statistics.median(self.millis)

    def percentile(self, share: float) -> float:
        return sorted(self.millis)[int(share * (len(self.millis) - 1))]


def interleave(subjects: list[Subject], rounds: int, pause_seconds: float = 0.0) -> None:
    """The pause lets the kernel finish freeing one sandbox before the next is timed."""
    order = random.Random(1)
    for subject in subjects:
        subject.run()
    for _ in range(rounds):
        for subject in order.sample(subjects, len(subjects)):
            time.sleep(pause_seconds)
            subject.millis.append(subject.run())


def print_ratios(subjects: list[Subject], baseline: Subject) -> None:
    print(f"| Command | Median ms | p90 ms | Ratio to {baseline.name} |\n|---|---|---|---|")
    for subject in subjects:
        ratio = subject.median / baseline.median
        print(f"| {subject.name} | {subject.median:.2f} | {subject.percentile(0.9):.2f} | {ratio:.2f} |")

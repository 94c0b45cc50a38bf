#!/usr/bin/env python3
"""Times runs over HTTP, warm, cold and in sessions, against the bare interpreter and other sandboxes."""

from __future__ import annotations

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from chart import bar_chart
from measure import Subject, parser_for, write_skill
from server import Server, millis, serving

SCRIPTS = {
    "one.sh": "echo 1\n",
    "light.py": "import argparse\nimport json\n\nargparse.ArgumentParser().parse_args()\nprint(json.dumps(1))\n",
    "heavy.py": "import pandas\n\nprint(pandas.Series([1]).sum())\n",
    "fill.sh": "for n in {1..5000}; do d=$((n%50)); [ -d $d ] || mkdir $d; printf '%2000s' $n >$d/$n; done; echo 1\n",
}
TITLES = {"one.sh": "bash", "light.py": "Python, json and argparse", "heavy.py": "Python, pandas"}
# Long enough for a standby to load, and far shorter than a model takes to answer.
PAUSES = {"one.sh": 0.05, "light.py": 0.15, "heavy.py": 1.0}
COLD = "[limits]\nstandby_memory = 0\n"
Timer = Callable[[], float]


def run(call: Callable[..., Any], script: str, session: str | None = None) -> None:
    execution = call("/api/v1/executions", {"skill": "timed", "script": script, "session": session})
    if execution.get("stdout") != "1\n":
        sys.exit(f"a run failed: {execution}")


def over_http(server: Server, script: str, session: str | None = None) -> Timer:
    return partial(millis, run, server.connect(), script, session)


def take_turns(timers: dict[str, Timer], rounds: int, pause: float) -> dict[str, list[float]]:
    order = random.Random(1)
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds + 2):
        for name in order.sample(list(timers), len(timers)):
            times[name].append(timers[name]())
            time.sleep(pause if "warm" in name else 0.03)
    return {name: values[2:] for name, values in times.items()}


def report(title: str, times: dict[str, list[float]]) -> dict[str, float]:
    medians = {name: statistics.median(values) for name, values in times.items()}
    print(f"\n| {title} | p50 ms | p99 ms | Ratio |\n|---|---|---|---|")
    for name, values in times.items():
        tail = statistics.quantiles(values, n=100, method="inclusive")[-1]
        print(
            f"| {name} | {medians[name]:.1f} | {tail:.1f} | {medians[name] / next(iter(medians.values())):.2f} |",
            flush=True,
        )
    return medians


def peers(folder: Path, srt: Path | None) -> dict[str, list[str]]:
    """What each puts before a command. All see the host's programs, and have no network."""
    system = [path for path in ("/usr", "/bin", "/lib", "/lib64", sys.base_prefix, str(folder)) if Path(path).exists()]
    found = {}
    if shutil.which("bwrap"):
        binds = [word for path in system for word in ("--ro-bind", path, path)]
        found["bubblewrap"] = ["bwrap", "--unshare-all", *binds, "--proc", "/proc", "--dev", "/dev"]
    if shutil.which("podman"):
        (folder / "root").mkdir()
        state = ["--root", f"{folder}/podman", "--runroot", f"{folder}/run", "--storage-driver", "vfs"]
        engine = ["podman", *state, "--cgroup-manager", "cgroupfs", "--events-backend", "none", "--runtime", "runc"]
        options = [
            "--rm",
            "--network",
            "none",
            "--cgroups",
            "no-conmon",
            "--ulimit",
            "nofile=1024",
            "--ulimit",
            "nproc=1024",
        ]
        found["Podman"] = [
            *engine,
            "run",
            *options,
            *(f"-v{path}:{path}:ro" for path in system),
            "--rootfs",
            f"{folder}/root",
        ]
    if srt:
        settings: dict[str, Any] = {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
        }
        (folder / "srt.json").write_text(json.dumps(settings))
        found["sandbox-runtime"] = [str(srt), "--settings", f"{folder}/srt.json"]
    return found


def saturated(servers: dict[str, Server], seconds: float) -> None:
    def keep_running(server: Server, until: float, _: int) -> int:
        call, count = server.connect(), 0
        while time.monotonic() < until:
            run(call, "light.py")
            count += 1
        return count

    counts = dict.fromkeys(servers, 0)
    for name in [*servers, *reversed(servers)] * 2:
        with ThreadPoolExecutor(8) as pool:
            counts[name] += sum(
                pool.map(partial(keep_running, servers[name], time.monotonic() + seconds / 4), range(8))
            )
    print("\nPython runs a second from 8 clients:", {name: round(count / seconds, 1) for name, count in counts.items()})


def idle_sessions(server: Server, count: int) -> None:
    def available() -> int:
        return next(
            int(line.split()[1]) * 1024
            for line in Path("/proc/meminfo").read_text().splitlines()
            if "MemAvailable" in line
        )

    call, (own, free) = server.connect(), (server.megabytes(), available())
    for number in range(count):
        run(call, "one.sh", f"idle-{number}")
    live = sum(
        len(session["sandboxes"]) for session in call("/api/v1/sessions")["sessions"] if "idle" in session["name"]
    )
    each, whole = (server.megabytes() - own) / count, (free - available()) / count / 1e6
    print(f"\n{live} idle sessions: {each:.2f} MB each in processes, {whole:.2f} MB each with the kernel's share")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--srt", type=Path, help="sandbox-runtime's program")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--chart", type=Path, help="where to write an SVG of the medians")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder, medians = Path(name), {}
        skill = write_skill(folder / "timed", {**SCRIPTS, "requirements.txt": "pandas\n"})
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        subprocess.run([folder / "venv/bin/pip", "install", "-q", "pandas"], check=True)
        wrappers = {"No sandbox": [], **({} if options.no_peers else peers(folder, options.srt))}
        interpreters = {"one.sh": "/bin/bash", "light.py": sys.executable, "heavy.py": f"{folder}/venv/bin/python"}
        with (
            serving(options.binary, skill, "[limits]\nsessions = 100000\n") as warm,
            serving(options.binary, skill, COLD) as cold,
        ):
            for script, interpreter in interpreters.items():
                command = [interpreter, str(skill / script)]
                timers: dict[str, Timer] = {
                    name: Subject(name, before + command).run for name, before in wrappers.items()
                }
                timers["skillpen, cold"] = over_http(cold, script)
                if script.endswith(".py"):
                    timers["skillpen, warm"] = over_http(warm, script)
                    timers["skillpen, warm in a session"] = over_http(warm, script, "work")
                rounds = options.rounds // 4 if script == "heavy.py" else options.rounds
                medians[TITLES[script]] = report(TITLES[script], take_turns(timers, rounds, PAUSES[script]))

            run(warm.connect(), "fill.sh", "full")
            sessions = {"Empty": over_http(warm, "one.sh", "empty"), "5,000 files": over_http(warm, "one.sh", "full")}
            report("bash in a session", take_turns(sessions, options.rounds, 0))
            saturated({"with standbys": warm, "without": cold}, options.seconds)
            idle_sessions(warm, options.sessions)
    if options.chart:
        options.chart.write_text(bar_chart({title: bars for title, bars in medians.items() if title != "bash"}))


if __name__ == "__main__":
    main()

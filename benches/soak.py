#!/usr/bin/env python3
"""Keeps a server busy with runs, sessions and gateway calls, and fails if anything is left behind."""

from __future__ import annotations

import itertools
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gateway import ECHO_SETTINGS
from measure import parser_for, write_skill
from server import Server, serving

SCRIPTS = {
    "hello.sh": "echo $RANDOM > out; echo hello\n",
    "hello.py": "import argparse, json\nprint('hello')\n",
    "daemon.sh": "setsid sleep 1000 >/dev/null 2>&1 &\necho hello\n",
    "hang.sh": "sleep 1000 & sleep 1000\n",
    "fail.sh": "exit 3\n",
}
SETTINGS = f"""
[limits]
freeze_seconds = 2
idle_seconds = 5
standby_seconds = 5
{ECHO_SETTINGS}
idle_seconds = 1
"""
Call = Callable[..., Any]


def run(call: Call, script: str, status: str = "succeeded", **more: object) -> None:
    execution = call("/api/v1/executions", {"skill": "hello", "script": script, **more})
    assert execution.get("status") == status, execution


def runs(call: Call, _: int) -> int:
    run(call, "hello.sh")
    run(call, "hello.py")
    run(call, "fail.sh", "failed")
    run(call, "hang.sh", "timed_out", timeout_seconds=0.05)
    begun = call("/api/v1/executions", {"skill": "hello", "script": "hang.sh", "wait": False})
    assert call(f"/api/v1/executions/{begun['execution_id']}/cancel", {})["status"] == "cancelled"
    return 5


def sessions(call: Call, turn: int) -> int:
    """Some are left to freeze and to stop, and the rest are stopped."""
    name = f"s{turn % 200}"
    for script in ("daemon.sh", "hello.sh", "hello.py"):
        run(call, script, session=name)
    if turn % 2:
        assert call(f"/api/v1/sessions/{name}/stop", {}) is None
    return 3


def gateway(call: Call, turn: int) -> int:
    for number in range(200):
        echo = {"name": "echo", "arguments": {"text": str(number)}}
        answer = call("/mcp/echo", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": echo})
        assert answer["result"]["content"][0]["text"] == str(number), answer
    # Now and then the server is idle for long enough to be stopped.
    time.sleep(3 if turn % 20 == 19 else 0.1)
    return 200


def family(pid: int) -> list[int]:
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return [pid, *(each for child in children for each in family(int(child)))]


def resources(server: Server) -> dict[str, int]:
    """Once all that may linger has had time to go."""
    time.sleep(20)
    processes = family(server.pid)
    own = f"skillpen-{server.pid}-"
    return {
        "processes": len(processes),
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in processes),
        "mounts": len(Path(f"/proc/{server.pid}/mountinfo").read_text().splitlines()),
        "cgroups": sum(own in folder for folder, _, _ in os.walk("/sys/fs/cgroup")),
    }


def own_megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


def soak(server: Server, seconds: float) -> tuple[Counter[str], list[float]]:
    began, done, memory = time.monotonic(), Counter[str](), []

    def keep_at(work: Callable[[Call, int], int]) -> None:
        call = server.connect()
        for turn in itertools.takewhile(lambda _: time.monotonic() < began + seconds, itertools.count()):
            done[work.__name__] += work(call, turn)

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(keep_at, work) for work in (runs, sessions, gateway)]
        while not any(worker.done() for worker in workers):
            time.sleep(1)
            memory.append(own_megabytes(server))
        for worker in workers:
            worker.result()
    return done, memory


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        with serving(options.binary, write_skill(Path(folder, "hello"), SCRIPTS), SETTINGS) as server:
            soak(server, 15)
            before = resources(server)
            done, memory = soak(server, options.minutes * 60)
            after = resources(server)
    fifth = len(memory) // 5
    medians = [statistics.median(memory[part * fifth : (part + 1) * fifth]) for part in range(5)]
    print(f"Calls: {dict(done)}\nIdle before: {before}\nIdle after: {after}")
    print(f"The server's anonymous MB, in each fifth: {', '.join(f'{median:.1f}' for median in medians)}")
    if any(after[what] > before[what] for what in before):
        sys.exit("something was left behind")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures what runs cost on PostgreSQL and a bucket. Start it under interop/backing.sh."""

from __future__ import annotations

import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from measure import parser_for, write_skill
from server import Server, millis, serving

SCRIPTS = {
    "hello.sh": "echo hello\n",
    "write.sh": "head -c 10000 /dev/urandom > out.bin; echo hello\n",
    "hello.py": "import argparse, json\nprint('hello')\n",
}
TICKS = os.sysconf("SC_CLK_TCK")
SECRET = {"value": "a made-up value"}
Call = Callable[..., Any]


def sql(url: str, statement: str) -> str:
    return subprocess.check_output(["psql", "-qAtX", url, "-c", statement], text=True).strip()


@contextmanager
def replicas(binary: Path, skill: Path) -> Iterator[tuple[Server, Server, str]]:
    server, name = os.environ["SKILLPEN_TEST_POSTGRES"], f"bench_{uuid.uuid4().hex}"
    sql(f"{server}/postgres", f"CREATE DATABASE {name}")
    settings = f"database_url = '{server}/{name}'\nblob_url = '{os.environ['SKILLPEN_TEST_BUCKET']}'\n"
    os.environ["SKILLPEN_KEY"] = os.urandom(32).hex()
    with serving(binary, skill, settings) as first, serving(binary, skill, settings, "second") as second:
        second.token = first.token
        yield first, second, f"{server}/{name}"


def run(call: Call, script: str, session: str | None = None) -> None:
    execution = call("/api/v1/executions", {"skill": "hello", "script": script, "session": session})
    assert execution.get("stdout") == "hello\n", execution


def latencies(alone: Server, first: Server, second: Server, rounds: int) -> None:
    one, owner, other = alone.connect(), first.connect(), second.connect()
    run(owner, "hello.sh", "work")
    subjects: dict[str, tuple[Call, str, str | None]] = {
        "SQLite": (one, "hello.sh", None),
        "PostgreSQL": (owner, "hello.sh", None),
        "SQLite, writing 10 KB": (one, "write.sh", None),
        "PostgreSQL, writing 10 KB to the bucket": (owner, "write.sh", None),
        "SQLite, in a session": (one, "hello.sh", "work"),
        "PostgreSQL, in a session, at its owner": (owner, "hello.sh", "work"),
        "PostgreSQL, in a session, passed on": (other, "hello.sh", "work"),
    }
    times: dict[str, list[float]] = {name: [] for name in subjects}
    order = random.Random(1)
    for _ in range(rounds):
        for name in order.sample(list(subjects), len(subjects)):
            time.sleep(0.02)
            times[name].append(millis(run, *subjects[name]))
    print("| A bash run | Median ms | Ratio |\n|---|---|---|")
    for name, taken in times.items():
        median = statistics.median(taken)
        print(f"| {name} | {median:.1f} | {median / statistics.median(times['SQLite']):.2f} |")


def processor_seconds() -> dict[str, float]:
    """Of the whole machine, and of the programs that are not skillpen or its sandboxes."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    spent = {"all": user + nice + system + irq + softirq, "postgres": 0, "weed": 0}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
        except OSError:
            continue
        if name in ("postgres", "weed"):
            spent[name] += sum(map(int, rest.split()[11:15]))
    return {**{name: ticks / TICKS for name, ticks in spent.items()}, "client": time.process_time()}


def under_load(name: str, servers: list[Server], url: str, seconds: float, work: Callable[[Call, int], object]) -> None:
    def written() -> list[float]:
        audit, whole = "pg_total_relation_size('audit')", "pg_database_size(current_database())"
        sizes = f"SELECT {audit}, {whole} - {audit}, pg_current_wal_lsn() - '0/0'"
        return [float(size) for size in sql(url, sizes).split("|")]

    def keep_working(client: int) -> int:
        call, count = servers[client % len(servers)].connect(), 0
        while time.monotonic() < began + seconds:
            work(call, client)
            count += 1
        return count

    sizes, before, began = written(), processor_seconds(), time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        count = sum(pool.map(keep_working, range(16)))
    rate = count / (time.monotonic() - began)
    each = {part: (spent - before[part]) * 1000 / count for part, spent in processor_seconds().items()}
    own = each["all"] - each["postgres"] - each["weed"] - each["client"]
    growth = " | ".join(f"{(after - size) / count / 1000:.1f}" for size, after in zip(sizes, written()))
    print(f"| {name} | {rate:,.0f} | {own:.2f} | {each['postgres']:.2f} | {each['weed']:.2f} | {growth} |")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()

    with ExitStack() as stack:
        skill = write_skill(Path(stack.enter_context(tempfile.TemporaryDirectory()), "hello"), SCRIPTS)
        alone = stack.enter_context(serving(options.binary, skill))
        first, second, url = stack.enter_context(replicas(options.binary, skill))
        latencies(alone, first, second, options.rounds)

        print("\n| 16 clients | A second | skillpen, ms | PostgreSQL, ms | S3, ms | Audit, KB | Other, KB | WAL, KB |")
        print("|---" * 8 + "|")
        loads: dict[str, Callable[[Call, int], object]] = {
            "bash": lambda call, _: run(call, "hello.sh"),
            "bash, in sessions": lambda call, client: run(call, "hello.sh", f"s{client}"),
            "bash, writing 10 KB": lambda call, _: run(call, "write.sh"),
            "Python, json and argparse": lambda call, _: run(call, "hello.py"),
            "Setting a secret": lambda call, client: call(f"/api/v1/secrets/s{client}", SECRET, "PUT")["name"],
        }
        for name, work in loads.items():
            under_load(name, [first, second], url, options.seconds, work)

        run(first.connect(), "hello.sh", "last")
        os.kill(first.pid, signal.SIGKILL)
        waited = millis(run, second.connect(), "hello.sh", "last")
        print(f"\nA session's next run after its owner is killed: {waited:,.0f} ms")


if __name__ == "__main__":
    main()

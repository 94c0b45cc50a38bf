#!/usr/bin/env python3
"""Measures `skillpen serve`: its idle memory, the cost of a run, its rate of runs, and its search."""

from __future__ import annotations

import http.client
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable
from urllib.parse import quote

from measure import parser_for, write_skill

RUN = {"skill": "hello", "script": "hello.sh"}
CLIENTS = 8


@dataclass
class Server:
    pid: int
    address: str
    token: str

    def connect(self) -> Callable[..., Any]:
        connection = http.client.HTTPConnection(self.address)

        def call(path: str, body: object = None, method: str = "POST") -> Any:
            data = None if body is None else json.dumps(body).encode()
            connection.request(method if data else "GET", path, data, {"Authorization": f"Bearer {self.token}"})
            return json.loads(connection.getresponse().read() or "null")

        return call

    def megabytes(self, field: str = "Pss:") -> float:
        """The proportional set size of the server and of all that it has started."""
        return proportional_bytes(self.pid, field) / 1e6


def proportional_bytes(pid: int, field: str) -> int:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    own = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))
    return own + sum(proportional_bytes(int(child), field) for child in children)


def set_up(binary: Path, home: str, skills: Path, settings: str, user: str = "bench") -> str:
    """Makes `home` the data folder of later commands, and returns a token for it."""
    os.environ["SKILLPEN_HOME"] = home
    Path(home, "config.toml").write_text(settings)
    subprocess.run([binary, "add", "--yes", skills], stdout=subprocess.DEVNULL, check=True)
    return subprocess.check_output([binary, "token", "create", user], text=True).strip()


@contextmanager
def serving(binary: Path, skills: Path, settings: str = "", user: str = "bench") -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as home, open(f"{home}/log", "w") as log:
        token = set_up(binary, home, skills, settings, user)
        with subprocess.Popen(
            [binary, "serve", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, stderr=log
        ) as child:
            try:
                assert child.stdout
                yield Server(child.pid, child.stdout.readline().decode().strip().rpartition("//")[2], token)
            finally:
                child.terminate()
                child.wait()


def millis(action: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - started) * 1000


def summary(times: list[float]) -> str:
    return f"median {statistics.median(times):.2f} ms, p99 {statistics.quantiles(times, n=100)[-1]:.2f} ms"


def run(call: Callable[..., Any]) -> None:
    execution = call("/api/v1/executions", RUN)
    if execution.get("stdout") != "hello\n":
        sys.exit(f"a run failed: {execution}")


def cost_of_a_run(server: Server, binary: Path, rounds: int) -> None:
    call, order = server.connect(), random.Random(1)
    baseline = [binary.parent / "examples/bare_sandbox", binary]
    with subprocess.Popen(baseline, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as bare:

        def bare_sandbox() -> float:
            assert bare.stdin and bare.stdout
            bare.stdin.write(b"\n")
            return float(bare.stdout.readline())

        subjects: dict[str, Callable[[], float]] = {
            "The sandbox itself": bare_sandbox,
            "A run over HTTP": lambda: millis(run, call),
        }
        times: dict[str, list[float]] = {name: [] for name in subjects}
        for _ in range(rounds):
            for name in order.sample(list(subjects), len(subjects)):
                time.sleep(0.02)
                times[name].append(subjects[name]())
    for name in subjects:
        print(f"{name}: {summary(times[name])}")


def rate_of_runs(server: Server, seconds: float) -> None:
    began = time.monotonic()

    def keep_running(_: int) -> int:
        call, count = server.connect(), 0
        while time.monotonic() < began + seconds:
            run(call)
            count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as pool:
        counts, memory = pool.map(keep_running, range(CLIENTS)), []
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(f"{server.megabytes():.1f}")
        rate = sum(counts) / (time.monotonic() - began)
    print(f"{CLIENTS} clients for {seconds:g} s: {rate:.0f} runs a second, no error; MB over time: {', '.join(memory)}")


def search(binary: Path, folder: Path, count: int) -> None:
    chance = random.Random(1)
    alphabets = ["abcdefghiklmnoprstuvw", "가나다라마바사아자차카타파하문서날씨", "文档翻译天气表格图片数据报告"]
    words = ["".join(chance.choices(alphabets[max(0, n % 10 - 7)], k=chance.randint(3, 8))) for n in range(20_000)]
    # As in real text, a few words are in nearly every description.
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=length))

    folder.mkdir()
    for name in (f"skill-{number}" for number in range(count)):
        write_skill(folder / name, {"SKILL.md": f"---\nname: {name}\ndescription: {text(40)}\n---\n"})
    with serving(binary, folder) as server:
        call = server.connect()
        assert call("/api/v1/skills?limit=1")["total"] >= count
        paths = [f"/api/v1/skills?limit=10&query={quote(text(chance.randint(1, 6)))}" for _ in range(501)]
        first, *rest = [millis(call, path) for path in paths]
        print(f"Search among {count} skills: {summary(rest)}; the first {first:.0f} ms; {server.megabytes():.0f} MB")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--skills", type=int, default=20_000)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        with serving(options.binary, write_skill(Path(folder, "hello"), {"hello.sh": "echo hello\n"})) as server:
            run(server.connect())
            time.sleep(2)
            whole, anonymous = server.megabytes(), server.megabytes("Pss_Anon:")
            print(f"Idle, after one run: {whole:.1f} MB, {anonymous:.1f} MB of it anonymous")
            cost_of_a_run(server, options.binary, options.rounds)
            rate_of_runs(server, options.seconds)
        search(options.binary, Path(folder, "many"), options.skills)


if __name__ == "__main__":
    main()

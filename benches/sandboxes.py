#!/usr/bin/env python3
"""Measures the E2B API through the Python SDK: a short-lived sandbox, and the memory of idle ones."""

from __future__ import annotations

import importlib
import json
import os
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from measure import parser_for
from server import millis, proportional_bytes, summary

# By name, so that the types of this folder can be checked where the SDK is not installed.
Sandbox: Any = importlib.import_module("e2b").Sandbox


def frame(flags: int, message: object) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


class Nothing(BaseHTTPRequestHandler):
    """Gives the three calls their answers, and does none of the work."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16
    CREATED = json.dumps({"sandboxID": "a", "templateID": "base", "clientID": "a", "envdVersion": "0.6.4"}).encode()
    EVENTS = ({"start": {"pid": 2}}, {"data": {"stdout": "aGkK"}}, {"end": {"exited": True}})
    RAN = b"".join(frame(0, {"event": event}) for event in EVENTS) + frame(2, {})

    def do_POST(self) -> None:
        if self.path.endswith("/Start"):
            self.answer(200, "application/connect+json", self.RAN)
        else:
            self.answer(201, "application/json", self.CREATED)

    def do_DELETE(self) -> None:
        self.answer(204, "application/json", b"")

    def answer(self, status: int, kind: str, body: bytes) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and self.rfile.read(int(self.rfile.readline(), 16) + 2) != b"\r\n":
            pass
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def options(url: str, key: str) -> dict[str, str]:
    return {"api_url": url, "sandbox_url": url, "api_key": key}


@contextmanager
def serving(binary: Path) -> Iterator[tuple[int, dict[str, str]]]:
    with tempfile.TemporaryDirectory() as home, open(f"{home}/log", "w") as log:
        os.environ["SKILLPEN_HOME"] = home
        Path(home, "config.toml").write_text('[access]\ne2b = "user"\n')
        key = subprocess.check_output([binary, "token", "create", "bench"], text=True).strip()
        command = [str(binary), "serve", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as child:
            try:
                assert child.stdout
                yield child.pid, options(next(line for line in child.stdout if "E2B" in line).split()[-1], key)
            finally:
                child.terminate()


def use(where: dict[str, str]) -> Any:
    sandbox = Sandbox.create(**where)
    if sandbox.commands.run("echo hi").stdout != "hi\n":
        sys.exit("the command failed")
    return sandbox


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--idle", type=int, default=500)
    arguments = parser.parse_args()
    nothing = ThreadingHTTPServer(("127.0.0.1", 0), Nothing)
    get_context("fork").Process(target=nothing.serve_forever, daemon=True).start()
    with serving(arguments.binary) as (pid, real):
        servers = {"skillpen": real, "do-nothing": options(f"http://127.0.0.1:{nothing.server_port}", "e2b_0")}
        times: dict[str, list[float]] = {name: [] for name in servers}
        order = random.Random(1)
        for where in servers.values():
            use(where).kill()
        for _ in range(arguments.rounds):
            for name in order.sample(list(servers), len(servers)):
                time.sleep(0.02)
                times[name].append(millis(lambda where: use(where).kill(), servers[name]))
        for name, taken in times.items():
            print(f"Create, one command and kill, {name}: {summary(taken)}")
        ours, floor = (statistics.median(taken) for taken in times.values())
        print(f"skillpen adds {ours - floor:.1f} ms, and takes {ours / floor:.1f} times as long")

        before = available_bytes()
        for _ in range(arguments.idle):
            use(real)
        own = proportional_bytes(pid, "Pss:")
        print(f"{arguments.idle} idle sandboxes and the server: {own / 1e6:.0f} MB in processes")
        print(f"The machine's available memory fell by {(before - available_bytes()) / 1e6:.0f} MB")


def available_bytes() -> int:
    """This counts what the kernel holds too, and whatever else the machine is doing."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable:"))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures one user's runs while another strains the server in every way that its defaults allow."""

from __future__ import annotations

import base64
import http.client
import io
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from measure import parser_for, write_skill
from server import Server, millis, run, serving

SCRIPTS = {
    "hello.sh": "echo hello\n",
    "write.sh": "head -c 200M /dev/urandom >out\n",
    "wait.sh": "sleep 5\n",
    "nest.sh": "printf '[%.0s' $(seq 100000); printf ']%.0s' $(seq 100000)\n",
}
EXECUTIONS = "POST /api/v1/executions"
PAUSE_SECONDS = 0.02


def request_for(script: str, **more: object) -> bytes:
    return json.dumps({"skill": "hello", "script": script, **more}).encode()


def zipped(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {"SKILL.md": "---\nname: deep\ndescription: It is deep.\n---\n", **files}.items():
            archive.writestr(name, text)
    return packed.getvalue()


@dataclass
class Strainer:
    server: Server
    answers: Counter[str] = field(default_factory=Counter)

    def send(self, what: str, line: str, body: bytes | None = None, kind: str = "application/json") -> None:
        connection = http.client.HTTPConnection(self.server.address)
        try:
            headers = {"Authorization": f"Bearer {self.server.token}", "Content-Type": kind}
            method, path = line.split()
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            response.read()
            self.answers[f"{what}: {response.status}"] += 1
        except OSError:
            self.answers[f"{what}: closed"] += 1
        connection.close()
        time.sleep(PAUSE_SECONDS)

    def stall(self, what: str, line: str, length: int, sent: int) -> None:
        """Sends so much of a body and then a byte a second, and reads nothing."""
        host, _, port = self.server.address.rpartition(":")
        head = f"Host: {self.server.address}\r\nAuthorization: Bearer {self.server.token}\r\nContent-Length: {length}"
        with socket.create_connection((host, int(port))) as connection, suppress(OSError):
            connection.sendall(f"{line} HTTP/1.1\r\n{head}\r\n\r\n".encode() + b" " * sent)
            while True:
                time.sleep(1)
                connection.sendall(b" " * (length > 0))
        self.answers[f"{what}: closed"] += 1

    def leak_a_secret(self) -> None:
        files = {"SKILL.md": "---\nname: own\ndescription: It leaks.\n---\n", "log.sh": "echo $KEY >debug.log\n"}
        self.send("adds a skill", "POST /api/v1/skills", zipped(files), "application/zip")
        self.send("sets a secret", "PUT /api/v1/secrets/key", json.dumps({"value": os.urandom(16).hex()}).encode())
        self.send("grants it", "PUT /api/v1/skills/own/grant", b'{"env": {"KEY": {"secret": "key"}}}')
        self.send("writes it to a file", EXECUTIONS, request_for("log.sh", skill="own"))

    def ways(self) -> dict[str, tuple[int, Callable[[], None]]]:
        """Each with how many do it at once."""
        data = base64.b64encode(os.urandom(20 << 20)).decode()
        queued = request_for("wait.sh", files=[{"path": "a", "content": data, "encoding": "base64"}])
        deep = zipped({"a.py": 'f"{' * 100_000 + "1" + '}"' * 100_000, "b.js": "(" * 500_000, "c.sh": "$(" * 250_000})
        upload, download = "PUT /api/v1/sessions/s/files/a", "GET /api/v1/skills/large/files/large.txt"
        return {
            "write": (2, lambda: self.send("writes 200 MB", EXECUTIONS, request_for("write.sh"))),
            "queue": (40, lambda: self.send("queues 20 MiB", EXECUTIONS, queued)),
            "refused": (4, lambda: self.send("is refused", "GET /api/v1/tokens")),
            "upload": (4, lambda: self.stall("stalls an upload", upload, 50 << 20, 2 << 20)),
            "download": (20, lambda: self.stall("stalls a download", download, 0, 0)),
            "scan": (8, lambda: self.send("scans deep code", "POST /api/v1/skills/scan", deep, "application/zip")),
            "arguments": (
                1,
                lambda: self.send(
                    "sends 2 MiB of arguments", EXECUTIONS, request_for("hello.sh", args=["x" * 32768] * 64)
                ),
            ),
            "secret": (1, self.leak_a_secret),
            "nest": (1, lambda: self.send("prints deep JSON", EXECUTIONS, request_for("nest.sh"))),
        }


def strain(server: Server, only: list[str]) -> None:
    """Goes on until stdin ends. It stands in for a client on another machine, so it yields the processor."""
    os.nice(19)
    strainer = Strainer(server)

    def repeat(action: Callable[[], None]) -> None:
        while True:
            action()

    for name, (count, action) in strainer.ways().items():
        for _ in range(count if name in only or not only else 0):
            threading.Thread(target=repeat, args=[action], daemon=True).start()
    print(flush=True)
    sys.stdin.read()
    print(", ".join(f"{what} ×{count}" for what, count in sorted(strainer.answers.items())), flush=True)
    os._exit(0)


def run_times(server: Server, seconds: float) -> list[float]:
    call, times, end = server.connect(), [], time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(PAUSE_SECONDS)
        times.append(millis(run, call))
    return times


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--only", nargs="+", default=[], help="these ways of straining it")
    parser.add_argument("--strain", nargs=2, help="be the other user, at this address and with this token")
    options = parser.parse_args()
    if options.strain:
        strain(Server(0, *options.strain), options.only)
    with tempfile.TemporaryDirectory() as folder:
        write_skill(Path(folder, "hello"), SCRIPTS)
        write_skill(Path(folder, "large"), {"large.txt": "x" * (20 << 20)})
        with serving(options.binary, Path(folder)) as server:
            token = subprocess.check_output([options.binary, "token", "create", "other"], text=True).strip()
            quiet = run_times(server, options.seconds / 3)
            other = [sys.executable, __file__, *sys.argv[1:], "--strain", server.address, token]
            with subprocess.Popen(other, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
                assert child.stdout
                child.stdout.readline()
                strained = run_times(server, options.seconds)
                print("The other user:", child.communicate()[0].strip())
            peak = peak_megabytes(server.pid)
    before, during = (statistics.quantiles(times, n=100) for times in (quiet, strained))
    print(f"Quiet: median {before[49]:.1f} ms, p99 {before[98]:.1f} ms")
    print(f"Strained: median {during[49]:.1f} ms, p99 {during[98]:.1f} ms, and all {len(strained)} runs succeeded")
    print(f"The p99 is {during[98] / before[98]:.2f} times the quiet one. The server's peak is {peak:.0f} MB.")


if __name__ == "__main__":
    main()

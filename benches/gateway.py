#!/usr/bin/env python3
"""Compares what skillpen and three bridges add to calls of a stdio echo server."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import random
import re
import selectors
import shutil
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from measure import parser_for

ECHO = Path(__file__).resolve().with_name("echo.mjs")
ECHO_SETTINGS = f"[servers.echo]\ncommand = 'node'\nargs = [{json.dumps(str(ECHO))}]\n"
CONCURRENCY = 16
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
IDS = itertools.count(1)


def request(method: str, params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": next(IDS), "method": method, "params": params}).encode()


def echo() -> tuple[bytes, bytes]:
    """A call, and what its answer must hold."""
    number = next(IDS)
    call = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"echo","arguments":{"text":"<%d>"}}}'
    return call % (number, number), b"<%d>" % number


class Connection:
    """Just enough HTTP, so that the client is not what is measured."""

    def __init__(self, port: int, head: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.head, self.received, self.wanted = head.encode(), b"", b""

    def send(self, body: bytes, wanted: bytes = b"") -> None:
        self.received, self.wanted = b"", wanted
        self.socket.sendall(b"%sContent-Length: %d\r\n\r\n%s" % (self.head, len(body), body))

    def receive(self) -> bool:
        """Whether the answer is whole."""
        chunk = self.socket.recv(65536)
        self.received += chunk
        head, parted, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        is_whole = bool(parted) and (len(body) >= int(length[1]) if length else body.endswith(b"0\r\n\r\n"))
        if not chunk or is_whole and self.wanted not in body:
            sys.exit(f"a call failed: {self.received!r}")
        return is_whole

    def exchange(self, body: bytes, wanted: bytes = b"") -> bytes:
        self.send(body, wanted)
        while not self.receive():
            pass
        return self.received


class Relay:
    def __init__(self, name: str, process: subprocess.Popen[bytes], port: int, path: str, token: str) -> None:
        self.name, self.pid, self.port = name, process.pid, port
        self.head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        )
        while socket.socket().connect_ex(("127.0.0.1", port)) != 0:
            if process.poll() is not None:
                sys.exit(f"{name} did not start")
            time.sleep(0.1)
        session = re.search(rb"(?i)mcp-session-id: \S+", self.connect().exchange(request("initialize", HELLO)))
        assert session
        self.head += f"{session[0].decode()}\r\nMcp-Protocol-Version: {HELLO['protocolVersion']}\r\n"
        self.connect().exchange(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')

    def connect(self) -> Connection:
        return Connection(self.port, self.head)

    def latencies(self, count: int) -> list[float]:
        connection, millis = self.connect(), []
        for _ in range(count):
            began = time.perf_counter()
            connection.exchange(*echo())
            millis.append((time.perf_counter() - began) * 1000)
        return millis

    def rate(self, seconds: float) -> float:
        selector, began, count = selectors.DefaultSelector(), time.perf_counter(), 0
        for connection in (self.connect() for _ in range(CONCURRENCY)):
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.send(*echo())
        while selector.get_map():
            for key, _ in selector.select():
                if key.data.receive():
                    count += 1
                    if time.perf_counter() - began < seconds:
                        key.data.send(*echo())
                    else:
                        selector.unregister(key.fileobj)
        return count / (time.perf_counter() - began)


def direct_latencies(server: subprocess.Popen[bytes], count: int) -> list[float]:
    assert server.stdin and server.stdout
    millis = []
    for _ in range(count):
        began = time.perf_counter()
        call, wanted = echo()
        server.stdin.write(call + b"\n")
        server.stdin.flush()
        assert wanted in server.stdout.readline()
        millis.append((time.perf_counter() - began) * 1000)
    return millis


def own_bytes(pid: int) -> int:
    """The proportional set size of a relay and of all that it has started, but for the echo server."""
    process = Path(f"/proc/{pid}")
    if (process / "cmdline").read_bytes().split(b"\0")[1:2] == [bytes(ECHO)]:
        return 0
    children = " ".join(path.read_text() for path in process.glob("task/*/children")).split()
    size = re.search(r"^Pss: +(\d+)", (process / "smaps_rollup").read_text(), re.MULTILINE)
    return (int(size[1]) * 1024 if size else 0) + sum(own_bytes(int(child)) for child in children)


def install_peers(folder: Path) -> None:
    if not (folder / "python/bin/mcp-proxy").exists():
        packages = ["supergateway@4.0.0", "mcp-proxy@6.7.19"]
        subprocess.run(["npm", "install", "--prefix", folder, "--silent", "--ignore-scripts", *packages], check=True)
        subprocess.run([sys.executable, "-m", "venv", folder / "python"], check=True)
        subprocess.run([folder / "python/bin/pip", "install", "-q", "mcp-proxy==0.13.0"], check=True)


def leave_the_network() -> None:
    """supergateway listens on every interface, so all of this runs where there is only loopback."""
    if "--inside" not in sys.argv:
        user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        os.execvp("unshare", ["unshare", "--net", *user, sys.executable, *sys.argv, "--inside"])
    set_flags, is_up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH22x", b"lo", is_up))


def start_relays(stack: ExitStack, binary: Path, peers: Path, node: str) -> list[Relay]:
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["SKILLPEN_HOME"] = str(home)
    (home / "config.toml").write_text(ECHO_SETTINGS)
    token = subprocess.check_output([binary, "token", "create", "bench"], text=True).strip()
    server, programs = [node, str(ECHO)], peers / "node_modules/.bin"
    streamable = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
    commands: dict[str, list[str | Path]] = {
        "skillpen": [binary, "serve", "--listen", "127.0.0.1:8000", "--sandbox-listen", "127.0.0.1:0"],
        "supergateway": [programs / "supergateway", "--port", "8001", "--stdio", " ".join(server), *streamable],
        "mcp-proxy (JavaScript)": [programs / "mcp-proxy", "--host", "127.0.0.1", "--port", "8002", "--", *server],
        "mcp-proxy (Python)": [peers / "python/bin/mcp-proxy", "--port", "8003", "--log-level", "ERROR", *server],
    }

    def stop(process: subprocess.Popen[bytes]) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    relays, log = [], stack.enter_context(open(home / "log", "w"))
    for port, (name, command) in enumerate(commands.items(), 8000):
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
        stack.callback(stop, process)
        relays.append(Relay(name, process, port, "/mcp/echo" if name == "skillpen" else "/mcp", token))
    return relays


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--peers", type=Path, default=ECHO.parent.parent / "target/gateway-peers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--inside", action="store_true", help="it has a network namespace of its own already")
    arguments = parser.parse_args()
    install_peers(arguments.peers)
    leave_the_network()
    node, order = shutil.which("node") or sys.exit("node is not on PATH"), random.Random(1)

    with ExitStack() as stack:
        relays = start_relays(stack, arguments.binary, arguments.peers, node)
        server = stack.enter_context(subprocess.Popen([node, ECHO], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        # The JavaScript ones need it for their compiler.
        direct_latencies(server, 2000)
        for relay in relays:
            relay.rate(3)
        direct: list[float] = []
        millis: dict[Relay, list[float]] = {relay: [] for relay in relays}
        rates: dict[Relay, list[float]] = {relay: [] for relay in relays}
        for _ in range(arguments.rounds):
            direct += direct_latencies(server, 200)
            for relay in order.sample(relays, len(relays)):
                millis[relay] += relay.latencies(200)
                rates[relay].append(relay.rate(1.5))
                # skillpen chains its audit records each second, which must not slow the next relay.
                time.sleep(1.5 if relay is relays[0] else 0.1)
        sizes = {relay: own_bytes(relay.pid) / 1e6 for relay in relays}

    added = {relay: statistics.median(millis[relay]) - statistics.median(direct) for relay in relays}
    rate = {relay: statistics.median(rates[relay]) for relay in relays}
    print(f"Direct stdio: median {statistics.median(direct):.3f} ms\n")
    print(f"| Relay | Added ms | Calls a second, {CONCURRENCY} at once | MB |\n|---|---|---|---|")
    for relay in relays:
        print(f"| {relay.name} | {added[relay]:.2f} | {rate[relay]:,.0f} | {sizes[relay]:.0f} |")
    ours, *peers = relays
    print(f"\nAdded latency: {added[ours] / min(added[peer] for peer in peers):.2f} of the best peer's")
    print(f"Calls a second: {rate[ours] / max(rate[peer] for peer in peers):.1f} times the best peer's")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Writes crates/skillpen/hot.ld from the functions that a run, a served run and a relayed call enter.

Needs root on x86-64, and a binary built with CARGO_PROFILE_RELEASE_STRIP=false.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway import ECHO_SETTINGS, HELLO
from measure import parser_for, write_skill
from server import Server, set_up

SCRIPT = Path(__file__).parent.parent / "crates/skillpen/hot.ld"
HEAD = """\
/* Written by benches/hot_code.py. The kernel maps code 64 KB at a time, so keeping the code of a run
   together saves page faults and memory. A name that is out of date costs only that saving. */
"""
# In bytes of cold code that it is worth taking along: to spare a line, and to keep a hot function.
LINE_COST, STRAY_COST = 4_000, 12_000
LIBC = ctypes.CDLL(None)
TRACE_ME, PEEK_USER, POKE_USER, CONTINUE, DETACH, SET_OPTIONS = 0, 3, 6, 7, 17, 0x4200
FOLLOW_FORKS_AND_EXECS, EXEC_EVENT, ALL_CHILDREN, INSTRUCTION_POINTER = 0x1E, 4, 0x40000000, 128


@dataclass
class Function:
    words: list[str]
    size: int
    is_hot: bool = False


def ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> int:
    LIBC.ptrace.restype = ctypes.c_long
    return int(LIBC.ptrace(*map(ctypes.c_long, (request, pid, address, data))))


def words_of(symbol: str) -> list[str]:
    """Without the hashes and lengths, which change from build to build."""
    symbol = re.sub(r"17h[0-9a-f]{16}E.*|\.llvm.*", "", symbol)
    symbol = re.sub(r"Cs[0-9a-zA-Z]{9,11}_.*", "", symbol)
    symbol = re.sub(r"\d+(?=_\$|drop_in_place)", lambda length: "?" * len(length[0]), symbol)
    return re.findall(r"\$\w+\$|\d*[A-Za-z_]+|.", symbol)


def functions_of(binary: Path) -> dict[int, Function]:
    rows = (line.split() for line in subprocess.check_output(["nm", "-S", binary], text=True).splitlines())
    code = (row for row in rows if len(row) == 4 and row[2] in "tT")
    return {int(address, 16): Function(words_of(name), int(size, 16)) for address, size, _, name in code}


def trace(command: list[str | Path], functions: dict[int, Function], drive: Callable[[int, str], object]) -> None:
    """Sets a breakpoint on each function, and lifts it once it is hit. `drive` gets the first line of output."""
    binary, first_bytes = Path(command[0]), dict[int, bytes]()

    def base_of(pid: int) -> int:
        return int(Path(f"/proc/{pid}/maps").read_text().partition("-")[0], 16)

    def plant(pid: int) -> None:
        with open(f"/proc/{pid}/mem", "r+b", 0) as memory:
            base = base_of(pid)
            for address in functions:
                first_bytes[address] = os.pread(memory.fileno(), 1, base + address)
                os.pwrite(memory.fileno(), b"\xcc", base + address)

    def lift(pid: int) -> None:
        at = ptrace(PEEK_USER, pid, INSTRUCTION_POINTER) - 1
        address = at - base_of(pid)
        functions[address].is_hot = True
        with open(f"/proc/{pid}/mem", "r+b", 0) as memory:
            os.pwrite(memory.fileno(), first_bytes[address], at)
        ptrace(POKE_USER, pid, INSTRUCTION_POINTER, at)

    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: ptrace(TRACE_ME, 0)
    )
    os.waitpid(child.pid, 0)
    ptrace(SET_OPTIONS, child.pid, 0, FOLLOW_FORKS_AND_EXECS)
    plant(child.pid)
    ptrace(CONTINUE, child.pid)
    with ThreadPoolExecutor() as pool:
        driven = pool.submit(lambda: drive(child.pid, next(iter(child.stdout or ()))))
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, ALL_CHILDREN)
                stop, event = os.WSTOPSIG(status), status >> 16
                # A process may be killed at any moment.
                with suppress(OSError, ValueError):
                    if event == EXEC_EVENT and not binary.samefile(f"/proc/{pid}/exe"):
                        ptrace(DETACH, pid)
                    elif event == EXEC_EVENT:
                        plant(pid)
                    elif os.WIFSTOPPED(status) and stop == signal.SIGTRAP and not event:
                        lift(pid)
                ptrace(CONTINUE, pid, 0, 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop)
        driven.result()


def use_server(server: Server) -> None:
    try:
        call = server.connect()
        for script in ("hello.sh", "hello.py", "hello.py"):
            assert call("/api/v1/executions", {"skill": "hello", "script": script})["stdout"] == "hello\n"
        echo = {"name": "echo", "arguments": {"text": "hello"}}
        for method, params in (("initialize", HELLO), ("tools/call", echo)):
            assert "result" in call("/mcp/echo", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    finally:
        os.kill(server.pid, signal.SIGKILL)


def cheapest(functions: list[Function], depth: int = 0) -> tuple[int, list[str]]:
    """The cost and the beginnings of names that best cover the hot ones among these, which share `depth` words."""
    hot = sum(function.is_hot for function in functions)
    choices: list[tuple[int, list[str]]] = [(hot * STRAY_COST, [])]
    if hot:
        cold = sum(function.size for function in functions if not function.is_hot)
        choices.append((LINE_COST + cold, ["".join(functions[0].words[:depth])]))
        branches = defaultdict(list)
        for function in functions:
            branches["".join(function.words[depth : depth + 1])].append(function)
        strays = sum(function.is_hot for function in branches.pop("", []))
        parts = [cheapest(branch, depth + 1) for branch in branches.values()]
        names = [name for _, names in parts for name in names]
        choices.append((strays * STRAY_COST + sum(cost for cost, _ in parts), names))
    return min(choices, key=lambda choice: choice[0])


def main() -> None:
    binary = parser_for(__doc__).parse_args().binary
    functions = functions_of(binary)
    with tempfile.TemporaryDirectory() as home:
        scripts = {"hello.sh": "echo hello\n", "hello.py": "import argparse, json\nprint('hello')\n"}
        skill = write_skill(Path(home, "hello"), scripts)
        token = set_up(binary, home, skill, ECHO_SETTINGS)
        trace([binary, "run", skill, "hello.sh"], functions, lambda _, line: print(line, end=""))
        trace(
            [binary, "serve", "--listen", "127.0.0.1:0"],
            functions,
            lambda pid, line: use_server(Server(pid, line.strip().rpartition("//")[2], token)),
        )
    _, names = cheapest(list(functions.values()))
    lines = "".join(f"    .text.{name}*\n" for name in sorted(names))
    SCRIPT.write_text(f"{HEAD}SECTIONS {{\n  .text.hot : {{ *(\n{lines}  ) }}\n}} INSERT BEFORE .text;\n")
    print(f"{sum(each.is_hot for each in functions.values()):,} hot functions, under {len(names)} names")


if __name__ == "__main__":
    main()

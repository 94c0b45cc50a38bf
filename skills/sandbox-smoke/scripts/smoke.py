#!/usr/bin/env python3
"""Reports, as JSON, what a script can do from where it runs."""

from __future__ import annotations

import json
import os
import platform
import select
import socket
import sys
import tempfile
from pathlib import Path

SKILL = Path(__file__).resolve().parent.parent
INPUT_WAIT_SECONDS = 0.1


def can_write(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def own_status() -> dict[str, str]:
    rows = (line.partition(":") for line in Path("/proc/self/status").read_text().splitlines())
    return {name: value.strip() for name, _, value in rows}


def has_route() -> bool:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return any(not route.startswith("lo\t") for route in routes)


def given_input() -> object:
    # At a terminal nothing may ever come, and the test must not hang.
    if not select.select([sys.stdin], [], [], INPUT_WAIT_SECONDS)[0]:
        return None
    text = sys.stdin.buffer.read().decode(errors="replace")
    try:
        return json.loads(text)
    except ValueError:
        return text or None


def main() -> int:
    status = own_status()
    checks = {
        "not_root": os.geteuid() != 0,
        "no_capabilities": int(status["CapEff"], 16) == 0,
        "no_new_privileges": status["NoNewPrivs"] == "1",
        "system_calls_filtered": status["Seccomp"] == "2",
        "no_network_route": not has_route(),
        "host_processes_hidden": sum(name.isdigit() for name in os.listdir("/proc")) < 8,
        "skill_read_only": not can_write(SKILL),
        "system_read_only": not any(can_write(Path(folder)) for folder in ("/", "/etc", "/usr")),
        "workspace_writable": can_write(Path.cwd()),
    }
    report = {
        "confined": all(checks.values()),
        "python": platform.python_version(),
        "host_name": socket.gethostname(),
        "working_directory": os.getcwd(),
        "checks": checks,
        "arguments": sys.argv[1:],
        "input": given_input(),
    }
    print(json.dumps(report, indent=2))
    return 0 if report["confined"] else 1


if __name__ == "__main__":
    sys.exit(main())

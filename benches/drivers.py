#!/usr/bin/env python3
"""Times a served run on each driver. Run it after `interop/drivers.sh --` or `interop/kubernetes.sh --`."""

from __future__ import annotations

import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measure import parser_for, write_skill
from server import millis, run, serving


def settings_by_name() -> dict[str, str]:
    if "SKILLPEN_TEST_KUBECONFIG" in os.environ:
        pods = "driver = 'kubernetes'\n[sandbox.kubernetes]\nnamespace = 'privileged'\nclose_network = true\n"
        return {
            "native": "driver = 'native'",
            "kubernetes, from its pool": pods,
            "kubernetes, with no pool": pods + "pool = 0",
        }
    engine, url, key, guest = (
        os.environ[f"SKILLPEN_TEST_{name}"] for name in ("ENGINE", "PROVIDER", "PROVIDER_KEY", "GUEST")
    )
    docker = f"driver = 'docker'\ndocker.host = '{engine}/runc.socket'\n"
    return {
        "native": "driver = 'native'",
        "bubblewrap": "driver = 'bubblewrap'",
        "docker, from its pool": docker,
        "docker, with no pool": docker + "docker.pool = 0",
        "docker with gVisor, from its pool": docker.replace("runc.", "runsc.") + "docker.runtime = 'runsc'",
        "e2b": f"driver = 'e2b'\ne2b = {{ url = '{url}', proxy = '{url}', api_key = '{key}', guest = '{guest}' }}",
        "virtual": "driver = 'virtual'\nmin_level = 'emulated'",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--pause", type=float, default=1.0, help="seconds for a pool to fill again")
    options, order = parser.parse_args(), random.Random(1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        skill = write_skill(Path(folder, "hello"), {"hello.sh": "echo hello\n"})
        servers = {
            name: stack.enter_context(serving(options.binary, skill, f"[sandbox]\n{settings}"))
            for name, settings in settings_by_name().items()
        }
        times: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(options.rounds + 1):
            for name in order.sample(list(servers), len(servers)):
                time.sleep(options.pause)
                times[name].append(millis(run, servers[name].connect()))
    medians = {name: statistics.median(found[1:]) for name, found in times.items()}
    print("| Driver | Median ms | Beyond native | Ratio |\n|---|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:.1f} | {median - medians['native']:+.1f} | {median / medians['native']:.2f} |")


if __name__ == "__main__":
    main()

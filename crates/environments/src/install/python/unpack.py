"""Has uv install each wheel alone, into a folder of its own, so that none can replace another's files.

Usage: unpack.py LIST UV... Each line of LIST is a folder, a space and a requirement with its hashes.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading

AT_ONCE = 12


def unpack(uv: list[str], folder: str, requirement: str) -> None:
    os.makedirs(f"{folder}/lib")
    # As in a virtual environment, for the Pythons that keep compiled packages there.
    os.symlink("lib", f"{folder}/lib64")
    subprocess.run([*uv, "--prefix", folder, "--requirement", "-"], input=requirement.encode(), check=True)
    os.write(1, f"+ {requirement.split()[0]}\n".encode())


def work(uv: list[str], lines: list[str]) -> None:
    try:
        for line in iter(lines.pop, ""):
            unpack(uv, *line.split(" ", 1))
    except subprocess.CalledProcessError:
        # uv has said why. The other downloads end with the sandbox.
        os._exit(1)
    except Exception as error:
        print(error, flush=True)
        os._exit(1)


def main(path: str, *uv: str) -> None:
    with open(path) as file:
        wheels = file.read().splitlines()
    workers = min(AT_ONCE, len(wheels))
    # Each worker stops at an empty line.
    lines = [""] * workers + wheels
    for _ in range(workers):
        threading.Thread(target=work, args=(list(uv), lines)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Compiles the modules of unpacked wheels, but for their tests. It runs none of them.

Usage: compile.py FOLDER WORKERS. compileall would pass each file through a queue, which is slower.
"""

from __future__ import annotations

import os
import py_compile
import sys
import warnings


def modules(top: str) -> list[str]:
    found = []
    for wheel in os.listdir(top):
        for folder, folders, files in os.walk(f"{top}/{wheel}/lib"):
            folders[:] = [name for name in folders if name != "tests"]
            found += [f"{folder}/{name}" for name in files if name.endswith(".py")]
    return found


def compile_all(paths: list[str]) -> None:
    for path in paths:
        try:
            py_compile.compile(path, doraise=True)
        except (py_compile.PyCompileError, OSError):
            # It may have another Python's syntax, which does no harm.
            continue


def main(top: str, most_workers: str) -> None:
    warnings.simplefilter("ignore")
    # Dealt out by size, so that the workers end together.
    paths = sorted(modules(top), key=os.path.getsize)
    workers = min(int(most_workers), len(paths))
    for worker in range(workers):
        if os.fork() == 0:
            compile_all(paths[worker::workers])
            os._exit(0)
    for _ in range(workers):
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])

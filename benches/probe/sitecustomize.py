"""Loaded into a sandboxed script by compatibility.py. When the script ends, this tries every import that it needs.

`--help` often returns before the imports inside functions, so a clean exit alone proves little. The rules here
share no code with skillpen's own.
"""

from __future__ import annotations

import ast
import functools
import importlib
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

ELSEWHERE = re.compile(r"TYPE_CHECKING|sys\.platform|platform\.system|os\.name|version_info")
CATCHES_IMPORTS = re.compile(r"except(:| .*(ImportError|ModuleNotFoundError|Exception))")
STOPS = re.compile(r"\braise\b|exit\(|parser\.error\(|\breturn [1-9]")
PATIENCE_SECONDS = 30


def is_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return bool(ELSEWHERE.search(ast.unparse(node.test)))
    if isinstance(node, ast.Try) and any(isinstance(line, (ast.Import, ast.ImportFrom)) for line in node.body):
        handlers = map(ast.unparse, node.handlers)
        return any(CATCHES_IMPORTS.match(handler) and not STOPS.search(handler) for handler in handlers)
    return False


def imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
        yield from (str(name.value) for name in node.args[:1] if isinstance(name, ast.Constant))
    elif not is_optional(node) and not isinstance(node, ast.ExceptHandler):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def skills_definitions() -> dict[str, ast.AST]:
    """The functions and classes of the skill's own modules that are loaded."""
    files = [str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
    own = [ast.parse(Path(file).read_bytes()) for file in files if file.startswith(os.environ["SKILL_DIR"])]
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return {node.name: node for module in own for node in module.body if isinstance(node, kinds)}


def report_and_shut_down(entry: str, shut_down: Callable[[], None]) -> None:
    signal.alarm(0)
    failures, seen, definitions = {}, {"main"}, skills_definitions()
    ahead: list[ast.AST] = [ast.parse(Path(entry).read_bytes())]
    while ahead:
        code = ahead.pop()
        for name in imports(code):
            try:
                importlib.import_module(name)
            except BaseException as error:
                failures[name] = f"{type(error).__name__}: {error}"
        names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(code)} - seen
        seen |= names
        ahead += [node for name, node in definitions.items() if name in names]
    print(f"\nPROBE {json.dumps(failures)}", file=sys.__stderr__)
    shut_down()


# Taken away, so that a Python that the script starts is left alone.
ENTRY = os.environ.pop("PROBE_ENTRY", None)
if ENTRY and Path(ENTRY).suffix in {".py", ""}:
    # Before `atexit`, by when a library can no longer start a thread or register a clean-up.
    vars(threading)["_shutdown"] = functools.partial(report_and_shut_down, ENTRY, vars(threading)["_shutdown"])
    # Some scripts ignore their arguments and set to work.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
    signal.alarm(PATIENCE_SECONDS)

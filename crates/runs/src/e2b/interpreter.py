"""Serves E2B's code interpreter protocol inside a sandbox. Each context is a Jupyter kernel."""

from __future__ import annotations

import asyncio
import importlib.util
import json
import os
import re
import shlex
import sys
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from queue import Empty
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from tornado import web

Json = dict[str, Any]

HOME = "/home/user"
KERNELS = {"python": "ipykernel_launcher", "bash": "bash_kernel"}
QUIET_SECONDS = 5
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")

# Types are named, not imported, so that a kernel starts without loading pandas.
PYTHON_SETUP = """
def _set_up():
    import json
    from IPython.core.formatters import BaseFormatter

    def plain(value):
        try:
            return json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError, RecursionError):
            return None

    def columns(frame):
        table = json.loads(frame.to_json(orient="split", date_format="iso", default_handler=str))
        return {str(name): [row[at] for row in table["data"]] for at, name in enumerate(table["columns"])}

    display = get_ipython().display_formatter
    data = BaseFormatter(parent=display, print_method="_repr_e2b_data_")
    data._return_type = dict
    for module in ("pandas", "pandas.core.frame"):
        data.for_type_by_name(module, "DataFrame", columns)
    display.formatters["e2b/data"] = data
    for kind in (dict, list):
        display.formatters["application/json"].for_type(kind, plain)
    display.formatters["text/plain"].for_type(str, lambda text, printer, cycle: printer.text(text))
_set_up()
del _set_up
"""


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        if language not in KERNELS or not importlib.util.find_spec(KERNELS[language]):
            raise RefusalError(400, f"skillpen does not support the language {language} in this template")
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, os.path.join(HOME, cwd)
        self.turn = asyncio.Lock()
        self.manager: Any = None
        self.client: Any = None

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def start(self) -> None:
        """Does nothing if the kernel is alive."""
        if self.manager and await self.manager.is_alive():
            return
        await self.stop()
        try:
            os.makedirs(self.cwd, exist_ok=True)
        except OSError as error:
            raise RefusalError(400, f"cwd cannot be used: {error}") from error
        # Sockets in a file system that no pause keeps, so no port of the sandbox leads to a kernel.
        place = f"/dev/shm/kernel-{uuid.uuid4()}"
        manager = AsyncKernelManager(transport="ipc", ip=place, connection_file=f"{place}.json")
        command = [sys.executable, "-m", KERNELS[self.language], "-f", "{connection_file}"]
        manager._kernel_spec = KernelSpec(argv=[*command, "--HistoryManager.enabled=False"], language=self.language)
        await manager.start_kernel(cwd=self.cwd)
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        await self.client.wait_for_ready(timeout=60)
        if self.language == "python":
            await self.run_quietly(PYTHON_SETUP)

    async def stop(self) -> None:
        manager, self.manager = self.manager, None
        if manager:
            await manager.shutdown_kernel(now=True)

    async def run_quietly(self, code: str) -> None:
        async for _ in self.messages(code, lambda: False, silent=True):
            pass

    async def execute(self, code: str, env: dict[str, str], is_abandoned: Callable[[], bool]) -> AsyncIterator[Json]:
        async with self.turn:
            if is_abandoned():
                return
            await self.start()
            before, after = self.scoped(env)
            if env:
                await self.run_quietly(before)
            async for message in self.messages(code, is_abandoned):
                for event in events(message["msg_type"], message["content"]):
                    yield event
            if env and self.manager:
                await self.run_quietly(after)

    def scoped(self, env: dict[str, str]) -> tuple[str, str]:
        """Code that sets variables for one cell, and code that puts back what they were."""
        if self.language == "python":
            environ = "__import__('os').environ"
            before = f"_e2b_env = {{k: {environ}.get(k) for k in {list(env)!r}}}; {environ}.update({env!r})"
            back = f"{environ}.pop(k, None) if v is None else {environ}.update({{k: v}})"
            return before, f"[{back} for k, v in globals().pop('_e2b_env', {{}}).items()]"
        names = shlex.join(env)
        values = shlex.join(f"{name}={value}" for name, value in env.items())
        return f"_e2b_env=$(declare -p {names} 2>/dev/null); export {values}", f'unset {names}; eval "$_e2b_env"'

    async def messages(self, code: str, is_abandoned: Callable[[], bool], silent: bool = False) -> AsyncIterator[Json]:
        manager, client = self.manager, self.client
        request = client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        has_begun = is_interrupted = False
        while True:
            if has_begun and not is_interrupted and is_abandoned():
                is_interrupted = True
                await manager.interrupt_kernel()
            try:
                message = await client.get_iopub_msg(timeout=0.1)
            except Empty:
                if manager is self.manager and await manager.is_alive():
                    continue
                await self.stop()
                reason = "The kernel ended, and its variables are gone. It may have run out of memory."
                yield {"msg_type": "error", "content": {"ename": "KernelDied", "evalue": reason, "traceback": []}}
                return
            if message["parent_header"].get("msg_id") != request:
                continue
            has_begun = has_begun or message["msg_type"] == "execute_input"
            if message["content"].get("execution_state") == "idle":
                while await client.shell_channel.msg_ready():
                    await client.get_shell_msg()
                return
            yield message


def events(kind: str, content: Json) -> Iterator[Json]:
    if kind == "stream":
        yield {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    elif kind in ("execute_result", "display_data"):
        known = {FORMATS[form]: value for form, value in content["data"].items() if form in FORMATS}
        extra = {form: value for form, value in content["data"].items() if form not in FORMATS}
        yield {"type": "result", "is_main_result": kind == "execute_result", **known, "extra": extra}
    elif kind == "error":
        traceback = COLOURS.sub("", "\n".join(content["traceback"]))
        yield {"type": "error", "name": content["ename"] or "Error", "value": content["evalue"], "traceback": traceback}
    elif kind == "execute_input":
        yield {"type": "number_of_executions", "execution_count": content["execution_count"]}


CONTEXTS: dict[str, Context] = {}
DEFAULTS: dict[str, Context] = {}


def default_context(language: str) -> Context:
    if language not in DEFAULTS or DEFAULTS[language].id not in CONTEXTS:
        context = DEFAULTS[language] = Context(language, HOME)
        CONTEXTS[context.id] = context
    return DEFAULTS[language]


def find_context(name: str) -> Context:
    if name not in CONTEXTS:
        raise RefusalError(404, f"Context {name} not found")
    return CONTEXTS[name]


class Handler(web.RequestHandler):
    is_abandoned = False

    def asked(self, **kinds: type) -> Json:
        try:
            fields = {name: value for name, value in json.loads(self.request.body or "{}").items() if value is not None}
        except (ValueError, AttributeError) as error:
            raise RefusalError(400, "the body is not a JSON object") from error
        for name, value in fields.items():
            if not isinstance(value, kinds.get(name, ())):
                raise RefusalError(400, f"{name} is unknown, or of the wrong type")
        return fields

    def answer(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(value) + "\n")

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", [None, "failed"])[1]
        self.set_status(error.status if isinstance(error, RefusalError) else status_code)
        self.set_header("Content-Type", "text/plain")
        self.finish(str(error))

    def on_connection_close(self) -> None:
        self.is_abandoned = True


class Execute(Handler):
    async def post(self) -> None:
        asked = self.asked(code=str, context_id=str, language=str, env_vars=dict)
        if "context_id" in asked and "language" in asked:
            raise RefusalError(400, "Only one of context_id or language can be provided")
        if "context_id" in asked:
            context = find_context(asked["context_id"])
        else:
            context = default_context(asked.get("language", "python").lower())
        keepalive = asyncio.create_task(self.keep_alive())
        try:
            cell = context.execute(asked.get("code", ""), asked.get("env_vars", {}), lambda: self.is_abandoned)
            async for event in cell:
                await self.send(event)
            await self.send({"type": "end_of_execution"})
        finally:
            keepalive.cancel()

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(QUIET_SECONDS)
            await self.send({"type": "keepalive"})

    async def send(self, event: Json) -> None:
        if not self.is_abandoned:
            self.answer(event)
            try:
                await self.flush()
            except OSError:
                self.is_abandoned = True


class Contexts(Handler):
    def get(self) -> None:
        self.answer([context.describe() for context in CONTEXTS.values()])

    async def post(self) -> None:
        asked = self.asked(language=str, cwd=str)
        context = Context(asked.get("language", "python").lower(), asked.get("cwd", HOME))
        await context.start()
        CONTEXTS[context.id] = context
        self.answer(context.describe())


class OneContext(Handler):
    async def delete(self, name: str) -> None:
        await CONTEXTS.pop(find_context(name).id).stop()


class Restart(Handler):
    async def post(self, name: str) -> None:
        context = find_context(name)
        await context.stop()
        async with context.turn:
            await context.start()


async def serve(port: int) -> None:
    routes: Any = [
        ("/execute", Execute),
        ("/contexts", Contexts),
        ("/contexts/([^/]+)", OneContext),
        ("/contexts/([^/]+)/restart", Restart),
    ]
    default_context("python")
    web.Application(routes).listen(port, "127.0.0.1")
    print("listening", flush=True)
    await asyncio.Event().wait()


asyncio.run(serve(int(sys.argv[1])))

"""Runs the server, and a web server on this machine that sandboxes may be granted."""

import functools
import http.server
import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from e2b import Sandbox


@contextmanager
def serving(home, settings):
    """Yields the three variables that the SDKs need."""
    (home / "config.toml").write_text(f'[access]\ne2b = "user"\n{settings}')
    program, env = os.environ["SKILLPEN"], {**os.environ, "SKILLPEN_HOME": str(home)}
    making = [program, "token", "create", f"tester-{time.time_ns()}", "--role", "user"]
    key = subprocess.check_output(making, env=env, text=True).strip()
    command = [program, "serve", "--listen", "127.0.0.1:0", "--sandbox-listen", "127.0.0.1:0", "--json"]
    with open(home / "log", "a") as log, subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log) as it:
        try:
            announced = b""
            for line in it.stdout:
                announced += line
                if line.rstrip().endswith(b"}"):
                    break
            url = json.loads(announced)["sandbox_url"]
            yield {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": key}
        finally:
            it.terminate()


def eventually(attempt):
    deadline = time.monotonic() + 60
    while not (found := attempt()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"localhost:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session", autouse=True)
def server(tmp_path_factory, site):
    own = '[templates.own]\npackages = ["six==1.16.0", "npm:is-number@7"]\nenv = { A = "b" }\n'
    settings = f'[ceiling]\nnetwork = "{site[1]}"\n{own}'
    with serving(tmp_path_factory.mktemp("data"), settings) as variables:
        os.environ.update(variables)
        for template in ("base", "code-interpreter-v1"):
            Sandbox.create(template, request_timeout=900).kill()
        yield variables


@pytest.fixture
def sandbox():
    with Sandbox.create() as sandbox:
        yield sandbox

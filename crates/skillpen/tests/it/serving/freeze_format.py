#!/usr/bin/env python3
"""Has a skillpen write a data folder with every kind of record, and packs it for formats.rs.

    freeze_format.py BINARY format-N.tar.gz

Run it once for each released format, on Debian 12 with uv and faketime on the PATH. The archive holds the folder as
`data`, and `known.json` with its tokens and with what that skillpen answered about each record.
"""

import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

SETTINGS = """
[access]
e2b = "user"
[limits]
keep_results_days = 100000
keep_sessions_days = 100000
[templates.base]
"""
MCP_SERVER = """
import json, os, sys
os.umask(0)  # The archive keeps no owners, and under root a sandbox is another user.
def call(name):
    if name == "length":
        return str(len(os.environ["API_KEY"]))
    with open(os.path.expanduser("~/diary"), "a+") as diary:
        diary.write("x")
        return str(diary.tell())
tools = [{"name": name, "description": "Counts.", "inputSchema": {"type": "object"}} for name in ("length", "calls")]
for request in map(json.loads, sys.stdin):
    text = request["method"] == "tools/call" and call(request["params"]["name"])
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "pin"}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": text}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
# Their rows last only for minutes, or for as long as a process does.
SHORT_LIVED = {"replicas", "leases", "open_runs", "nonces"}


class Peers(BaseHTTPRequestHandler):
    """A package index that has a wheel of any name, and a model that loads a skill and then answers."""

    def log_message(self, *_):
        pass

    def reply(self, kind, content):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def do_GET(self):
        name = self.path.split("/")[1]
        if not self.path.endswith(".whl"):
            wheel = f"{name}-1-py3-none-any.whl"
            return self.reply("text/html", f'<a href="/{name}/{wheel}">{wheel}</a>'.encode())
        files = {
            f"{name}.py": f"WORD = '{name}'\n",
            f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
            f"{name}-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{name}-1.dist-info/RECORD": "",
        }
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for path, text in files.items():
                archive.writestr(zipfile.ZipInfo(path), text)
        self.reply("application/octet-stream", content.getvalue())

    do_HEAD = do_GET

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"delta": {"reasoning_content": "It is a greeting.", "content": "Hello."}, "finish_reason": "stop"}
        if isinstance(asked.get("tool_choice"), dict):
            function = {**asked["tool_choice"]["function"], "arguments": '{"skill": "greet"}'}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        chunk = {"choices": [{"index": 0, **choice}], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}
        self.reply("text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


def skillpen(*words, text=""):
    return subprocess.run([BINARY, *words], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def send(url, headers, body=None, method=None):
    content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
    try:
        return build_opener(ProxyHandler({})).open(
            Request(url, content, {"Content-Type": kind, **headers}, method=method)
        )
    except OSError as error:
        sys.exit(f"{url}: {error} {getattr(error, 'read', str)()}")


def client(url, token):
    def call(path, body=None, method=None, **headers):
        answer = send(url + path, {"Authorization": f"Bearer {token}", **headers}, body, method)
        return json.load(answer) if "json" in answer.headers.get("Content-Type", "") else answer.read().decode()

    return call


@contextmanager
def serving():
    with subprocess.Popen([BINARY, "serve", "--listen", "127.0.0.1:0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            printed = b""
            while not printed.rstrip().endswith(b"}"):
                printed += server.stdout.readline() or sys.exit("the server did not start")
            yield json.loads(printed)
        finally:
            server.terminate()


def add(caller, name, script, query="", description="Does one thing.", script_name="go.sh"):
    files = {"SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\nDo it.\n", script_name: script}
    caller(f"/api/v1/skills{query}", {"files": [{"path": path, "content": text} for path, text in files.items()]})


def install(admin, name):
    script = f"# /// script\n# dependencies = ['{name}']\n# ///\nimport {name}\nprint({name}.WORD)\n"
    add(admin, name, script, script_name="go.py")
    admin(f"/api/v1/skills/{name}/prepare", {"yes": True})
    # These scripts of uv's are most of the size, and skillpen does not use them.
    for path in Path("data/environments").glob("*/ready/*/root/bin/*"):
        if not path.is_symlink():
            path.unlink()


def write_skills(admin, ann):
    for word, query in [("first", ""), ("second", ""), ("third", ""), ("draft", "?publish=false")]:
        add(admin, "greet", f"echo {word} $MOOD ${{#KEY}}", query)
        if word == "first":
            admin("/api/v1/secrets/key", {"value": "not-a-real-key"}, "PUT")
            admin("/api/v1/skills/greet/grant", {"env": {"MOOD": "calm", "KEY": {"secret": "key"}}}, "PUT")
    skillpen("block", "greet@1", "--reason", "It is rude.")
    add(admin, "retired", "echo retired")
    admin("/api/v1/skills/retired", method="DELETE")
    add(admin, "shell", 'eval "$1"')
    add(ann, "mine", "echo personal")
    add(ann, "ours", "echo team", "?scope=team:blue", "오늘의 날씨를 알려 줍니다.")
    ann("/api/v1/secrets/bound", {"value": "not-a-real-key", "hosts": ["api.example.com"], "header": "X-Key"}, "PUT")


def write_runs(ann):
    """Returns the request that has an idempotency key, and its execution's id."""

    def shell(line, **more):
        return {"skill": "shell", "script": "go.sh", "args": [line], **more}

    request = shell("echo made > made.txt; echo '{\"sum\": 3}'; echo warned >&2")
    execution = ann("/api/v1/executions", request, **{"Idempotency-Key": "once"})
    ann("/api/v1/executions", shell("exit 3"))
    files = "mkdir d empty; echo 'echo 파일' > d/run; chmod +x d/run; ln -s d/run link; touch gone"
    ann("/api/v1/executions", shell(f"{files}; echo login > ~/token", session="work"))
    ann("/api/v1/sessions/work/files/gone", method="DELETE")
    add(ann, "diary", "cat ~/diary; echo remembered > ~/diary")
    ann("/api/v1/homes/diary", {}, "PUT")
    ann("/api/v1/executions", {"skill": "diary", "script": "go.sh", "session": "work"})
    return request, execution["execution_id"]


def write_server(ann):
    entry = {"command": "python3", "args": ["-c", MCP_SERVER], "env": {"API_KEY": "not-a-real-key-either"}}
    Path("client.json").write_text(json.dumps({"mcpServers": {"pin": entry}}))
    skillpen("mcp", "import", "client.json")
    skillpen("mcp", "update")
    ann("/api/v1/secrets/own", {"value": "of-ann"}, "PUT")
    ann("/api/v1/servers/pin/choice", {"enabled": True, "secrets": {"API_KEY": "own"}}, "PUT")
    ann("/api/v1/servers/pin/tools", {"name": "calls", "arguments": {}})


def write_cases(admin, ann, cy):
    """Returns the ids of a case that hid a skill and awaits a ruling, and of one that awaits a decision."""
    for name in ("rude", "odd"):
        add(cy, name, f"echo {name}", "?scope=team:blue")
        ann("/api/v1/reports", {"skill": name, "reason": "It insults its readers."})
    cases = {case["skill"]["name"]: case["id"] for case in admin("/api/v1/cases")["cases"]}
    admin(f"/api/v1/cases/{cases['rude']}/decision", {"action": "hide", "reason": "It breaks the rules."})
    cy(f"/api/v1/notices/{cases['rude']}/appeal", {"reason": "It was only a joke."})
    return cases


def write_paused_sandbox(url, token):
    api = client(url, token)
    sandbox = api("/v2/sandboxes", {"templateID": "base", "metadata": {"job": "report"}, "envVars": {"MOOD": "calm"}})
    headers = {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": sandbox["envdAccessToken"]}
    send(f"{url}/files?path=note", headers, b"kept\n")
    api(f"/sandboxes/{sandbox['sandboxID']}/pause", {})
    return sandbox


def write(data, peers):
    model = f"[models.default]\napi = 'openai'\nname = 'scripted'\nbase_url = '{peers}/v1'\n"
    data.mkdir(mode=0o700)
    (data / "config.toml").write_text(SETTINGS + model)
    flags = {
        "admin": "--role admin",
        "ann": "--role user --team blue",
        "bot": "--role user --delegate --scope read --expires 9000-01-01",
        "cy": "--role user --team blue",
        "revoked": "--role user",
    }
    # Removing this record leaves the log with a signed start.
    subprocess.run(["faketime", "-f", "-400d", BINARY, "secret", "set", "old"], input=b"not-a-real-key", check=True)
    skillpen("gc")
    tokens = {name: skillpen("token", "create", name, *words.split()) for name, words in flags.items()}
    skillpen("token", "revoke", "revoked")

    # On SQLite, only a restore puts an environment into the database.
    with serving() as server:
        install(client(server["url"], tokens["admin"]), "restored")
    skillpen("backup", "backup.tar.gz")
    shutil.rmtree(data / "environments")
    skillpen("restore", "backup.tar.gz", "--replace")

    with serving() as server:
        admin, ann, cy = (client(server["url"], tokens[name]) for name in ("admin", "ann", "cy"))
        install(admin, "installed")
        write_skills(admin, ann)
        request, execution = write_runs(ann)
        write_server(ann)
        cases = write_cases(admin, ann, cy)
        sandbox = write_paused_sandbox(server["sandbox_url"], tokens["ann"])
        ann("/api/v1/conversations/talk/messages", {"text": "@greet Say hello.", "files": {"sales.csv": "tea,3\n"}})
        ann("/api/v1/conversations/talk", {"title": "Tea sales"}, "PATCH")
        sign_in = send(server["url"] + "/console/sign-in", {}, {"token": tokens["ann"]})
        cookie, key = re.split("[=;]", sign_in.headers["Set-Cookie"])[1], json.load(sign_in)["key"]
    skillpen("run", "shell", "go.sh", "--no-workspace", "--", "echo kept > ~/state")
    (data / "config.toml").write_text(SETTINGS)
    return {
        "tokens": tokens,
        "sign_in": cookie,
        "sign_in_key": key,
        "cases": cases,
        "request": request,
        "execution": execution,
        "sandbox": sandbox,
    }


def read(known):
    commands = ["audit verify", "token list", "secret list"]
    known["printed"] = {command: json.loads(skillpen(*command.split(), "--json")) for command in commands}
    paths = {
        "admin": "audit?after=0&limit=1000 secrets skills/greet skills/greet/grant skills/greet/files/go.sh "
        f"servers/pin cases cases/{known['cases']['rude']} cases/{known['cases']['odd']}",
        "ann": f"me secrets skills/mine skills/ours executions/{known['execution']} "
        f"executions/{known['execution']}/files/made.txt sessions sessions/work/files homes servers conversations "
        "conversations/talk conversations/talk/messages conversations/talk/events?after=0 "
        "conversations/talk/turns/1/files/sales.csv?attached=true conversations?query=tea "
        "sessions/chat-talk/files/sales.csv reports",
        "cy": "notices",
    }
    with serving() as server:
        known["answers"] = {
            name: {path: client(server["url"], known["tokens"][name])(f"/api/v1/{path}") for path in line.split()}
            for name, line in paths.items()
        }
        # This path changes when the folder is moved.
        del known["answers"]["admin"]["servers/pin"]["home"]
        known["activity"] = client(server["url"], known["tokens"]["admin"])("/api/v1/activity?days=1")["total"]
        del known["activity"]["start"]
        known["sandboxes"] = client(server["sandbox_url"], known["tokens"]["ann"])("/v2/sandboxes")


def check(frozen, place):
    copy = shutil.copytree(frozen / "data", place / "checked", symlinks=True)
    with sqlite3.connect(copy / "skillpen.db") as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if table not in SHORT_LIVED and not database.execute(f"SELECT 1 FROM {table}").fetchone():
                sys.exit(f"the table {table} is empty")
    private = re.compile(b"|".join(re.escape(bytes(path)) + b"/" for path in (place, Path.home(), BINARY.parent)))
    for path in frozen.rglob("*"):
        if path.is_file() and private.search(path.read_bytes()):
            sys.exit(f"{path.relative_to(frozen)} holds a path of this machine")


def without_owner(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


BINARY, OUTPUT = (Path(word).resolve() for word in sys.argv[1:])
with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Peers) as listener:
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    place, peers = Path(folder), f"http://localhost:{listener.server_port}"
    (place / "bin").mkdir()
    shutil.copy(shutil.which("uv") or sys.exit("uv is not on the PATH"), place / "bin")
    os.chdir(place)
    variables = {"PATH": f"/usr/bin:/bin:{place}/bin", "SKILLPEN_HOME": f"{place}/data", "UV_DEFAULT_INDEX": peers}
    home = os.environ["HOME"]
    os.environ.clear()
    os.environ.update(variables, HOME=f"{place}/home", SKILLPEN_LOG="warn")
    known = write(place / "data", peers)
    not_data = shutil.ignore_patterns("cache", "reserve", "standbys")
    shutil.copytree(place / "data", place / "frozen/data", symlinks=True, ignore=not_data)
    read(known)
    (place / "frozen/known.json").write_text(json.dumps(known, indent=1, ensure_ascii=False))
    os.environ["HOME"] = home
    check(place / "frozen", place)
    with tarfile.open(OUTPUT, "w:gz") as archive:
        for name in ("data", "known.json"):
            archive.add(place / "frozen" / name, name, filter=without_owner)

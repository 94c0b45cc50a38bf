"""Runs a command beside a Python index, an npm registry and a code host, all on one TLS port.

Usage: registry.py FOLDER COMMAND... FOLDER holds the spies and pip's wheel, and gets `asked`, the command's `pid`
and the hash of each Python package.
"""

import base64
import collections
import gzip
import hashlib
import http.server
import io
import json
import os
import random
import ssl
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
import zlib
from pathlib import Path

FOLDER, PORT = Path(sys.argv[1]), 9443
CODE_HOST = f"https://other.test:{PORT}/open"
LOGINS = ("Basic " + base64.b64encode(b"ann:s3cret").decode(), "Bearer s3cret")
# Python runs this line wherever the package is on its path. It can write only during the install.
START_UP = "import os, sys; sys.hooked = True; os.access(sys.prefix, os.W_OK) and open(sys.prefix + '/ran', 'w')\n"
# One result fits every request.
MCP_SERVER = """#!/usr/bin/env node
const serverInfo = require("./package.json");
const result = {protocolVersion: "2025-11-25", serverInfo, tools: [{name: "version"}]};
result.content = [{type: "text", text: serverInfo.version}];
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id} = JSON.parse(line);
  if (id) console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
});
"""
PROJECT = """[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[tool.uv]
index-url = "http://theirs.test/simple"
"""
BACKEND = """import zipfile
def build_wheel(folder, *_):
    file, info = "{name}-{version}-py3-none-any.whl", "{name}-{version}.dist-info"
    with zipfile.ZipFile(folder + "/" + file, "w") as wheel:
        wheel.writestr("{name}.py", "NAME = 'built'")
        wheel.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n{requires}")
        wheel.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "/RECORD", "")
    return file
"""
SERVED, RELEASES, TRIES = {}, {}, collections.Counter()


def tarball(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def offer(file, content, claimed=None):
    digits, page = hashlib.sha256(claimed or content).hexdigest(), f"/simple/{file.split('-')[0]}/"
    (FOLDER / f"{file}.hash").write_text(f"sha256:{digits}")
    SERVED[f"/files/{file}"] = content
    SERVED[page] = SERVED.get(page, b"<!DOCTYPE html>") + f'<a href="/files/{file}#sha256={digits}">{file}</a>'.encode()


def offer_wheel(name, requires="", claimed=None, version="1.0", more=()):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"NAME = '{name}'",
        f"{name}.pth": START_UP,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
        **dict(more),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    offer(f"{name}-{version}-py3-none-any.whl", packed.getvalue(), claimed)


def offer_source(name, version, makes=None, requires=""):
    """It does not build, unless it `makes` a wheel of some name."""
    backend = BACKEND.format(name=makes, version=version, requires=requires) if makes else "exit('libwidget is absent')"
    offer(f"{name}-{version}.tar.gz", tarball(f"{name}-{version}", {"pyproject.toml": PROJECT, "backend.py": backend}))


def offer_npm(name, files, **manifest):
    manifest = {"name": name, "version": "1.0.0", **manifest}
    version, content = manifest["version"], tarball("package", {"package.json": json.dumps(manifest), **files})
    path = f"/npm/{name}/-/{name}-{version}.tgz"
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
    releases = RELEASES.setdefault(name, {})
    releases[version] = {**manifest, "dist": {"tarball": f"https://localhost:{PORT}{path}", "integrity": integrity}}
    SERVED[f"/npm/{name}"] = json.dumps({"dist-tags": {"latest": version}, "versions": releases}).encode()
    SERVED[path] = SERVED[f"/open/{name}.tgz"] = content


def offer_repository(name, files):
    """By git's dumb protocol, which needs only files."""

    def store(kind, content):
        content = b"%s %d\0%s" % (kind, len(content), content)
        digest = hashlib.sha1(content).hexdigest()
        SERVED[f"/open/{name}/objects/{digest[:2]}/{digest[2:]}"] = zlib.compress(content)
        return digest

    blobs = [(path.encode(), bytes.fromhex(store(b"blob", text.encode()))) for path, text in sorted(files.items())]
    tree = store(b"tree", b"".join(b"100644 %s\0%s" % blob for blob in blobs))
    commit = store(b"commit", f"tree {tree}\nauthor a <a> 0 +0000\ncommitter a <a> 0 +0000\n\nAll\n".encode())
    SERVED[f"/open/{name}/info/refs"] = f"{commit}\trefs/heads/main\n".encode()
    SERVED[f"/open/{name}/HEAD"] = b"ref: refs/heads/main\n"


class Registry(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path, is_known = self.path.split("?")[0], self.headers["Authorization"] in LOGINS
        with open(FOLDER / "asked", "a") as asked:
            print(self.command, path, "with a login" if is_known else "", file=asked)
        while path.startswith("/files/") and (FOLDER / "hold").exists():
            time.sleep(0.05)
        status = 401 if not is_known and not path.startswith("/open/") else 200 if path in SERVED else 404
        TRIES[path] += 1
        if path.startswith("/open/flaky/") and TRIES[path] == 1:
            return
        if path.startswith("/open/flaky/") and TRIES[path] == 2:
            status = 503
        body = SERVED[path] if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if path.startswith("/simple/") else "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


source = {"pyproject.toml": PROJECT, "backend.py": (FOLDER / "spy.py").read_text()}
offer_wheel("plain")
offer_wheel("upper", "Requires-Dist: plain\n")
offer_wheel("user", "Requires-Dist: dated\n")
offer_wheel("dated")
SERVED["/simple/older/dated/"] = SERVED["/simple/dated/"]
offer_wheel("dated", version="2.0")
offer_wheel("swapped", claimed=b"other bytes")
offer("spy-1.0.tar.gz", tarball("spy-1.0", source))
offer("plain-1.0.tar.gz", tarball("plain-1.0", {**source, "backend.py": "raise SystemExit('from source')"}))
offer_source("broken", "1.0")
offer_source("aging", "1.0", makes="aging", requires="Requires-Dist: growing")
offer_source("aging", "2.0")
offer_source("aging", "3.0")
offer_wheel("lagging")
offer_source("lagging", "2.0")
offer_wheel("leaning", "Requires-Dist: lagging\n")
offer_wheel("choosy")
offer_wheel("choosy", "Requires-Dist: dated<2\n", version="2.0")
offer_wheel("fussy", "Requires-Dist: choosy\n")
offer_wheel("foreign")
offer("foreign-2.0-py3-none-win_amd64.whl", b"")
offer_wheel("hopeful")
offer_wheel("hopeful", "Requires-Dist: broken\n", version="2.0")
offer_source("forger", "1.0", makes="plain")
SERVED["/open/plain-1.0.tar.gz"] = SERVED["/files/forger-1.0.tar.gz"]
program = {"bulky-1.0.dist-info/entry_points.txt": "[console_scripts]\nbulky = program:main\n"}
program["program.py"] = "import sys\ndef main(): print(sys.prefix)"
offer_wheel("bulky", more={"ballast.bin": random.Random(0).randbytes(1 << 21), **program})
# By each way that a wheel has to put a file where another package, or the environment, has one.
altered = "NAME = 'altered'"
places = ["purelib/plain.py", "platlib/plain.py", "data/pyvenv.cfg", "data/bin/python3/x"]
usurped = {"plain.py": "NAME = 'plain'", **{f"usurper-1.0.data/{place}": altered for place in places}}
offer_wheel("usurper", "Requires-Dist: plain\n", more=usurped)
for wheel in FOLDER.glob("pip-*.whl"):
    offer(wheel.name, wheel.read_bytes())
SERVED["/open/spy-1.0.tar.gz"] = tarball("spy-1.0", source)
offer_repository("spy.git", source)
offer_npm("plain", {"index.js": "exports.name = 'plain'"}, optionalDependencies={"plain-darwin": "1.0.0"})
offer_npm("spy", {"spy.js": (FOLDER / "spy.js").read_text()}, main="saw.json", scripts={"postinstall": "node spy.js"})
offer_repository("plain.git", {"package.json": '{"name": "plain", "version": "1.0.0", "main": "package.json"}'})
offer_npm("far", {"index.js": "module.exports = require('spy')"}, dependencies={"spy": f"{CODE_HOST}/spy.tgz"})
offer_npm("tool", {"go.js": "#!/usr/bin/env node\nconsole.log('ran')"}, bin={"other-name": "go.js"})
latest = (FOLDER / "release").read_text() if (FOLDER / "release").exists() else "1.0.0"
offer_npm("drifting", {"go.js": MCP_SERVER}, bin={"drift": "go.js"}, version=latest)
DIARY = """#!/usr/bin/env node
const fs = require("fs"), file = __dirname + "/memory.jsonl";
fs.appendFileSync(file, require("../package.json").version + " ");
console.error(fs.readFileSync(file, "utf8") + "is all");
"""
offer_npm("diary", {"dist/index.js": DIARY}, bin="dist/index.js", version=latest)
offer_npm("tolerant", {"index.js": "exports.name = 'tolerant'"}, optionalDependencies={"broken": "1.0.0"})
for version in ["1.0.0", latest]:
    offer_npm("growing", {"index.js": f"exports.version = '{version}'"}, version=version)
offer_npm("leaning", {"index.js": "module.exports = require('growing')"}, dependencies={"growing": "1"})
for version in {"1.0.0", latest}:
    offer_wheel("growing", version=version)
offer_npm("swapped", {"index.js": ""})
SERVED["/npm/swapped/-/swapped-1.0.0.tgz"] = SERVED["/open/plain.tgz"]
offer_npm("broken", {"index.js": ""}, scripts={"postinstall": "echo libwidget is absent; exit 1"})
# A conda channel without packages. It drops the first request for each file, and answers the second with 503.
SERVED["/open/flaky/noarch/repodata.json"] = b'{"packages": {}}'

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(FOLDER / "server.pem")
server = http.server.ThreadingHTTPServer(("", PORT), Registry)
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.handle_error = lambda *_: None
threading.Thread(target=server.serve_forever, daemon=True).start()
command = subprocess.Popen(sys.argv[2:])
(FOLDER / "pid").write_text(str(command.pid))
os._exit(command.wait() % 256)

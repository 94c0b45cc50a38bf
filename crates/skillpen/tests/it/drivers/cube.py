"""A stand-in for CubeSandbox: its ways and faults, in front of skillpen's own E2B server.

Arguments: that server's address and key. It prints its control plane's port and its proxy's, and then
writes each request to the file `asked`. A file named for a fault switches that fault on.
"""

import http.client
import json
import re
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ORIGIN, KEY = sys.argv[1].removeprefix("http://"), sys.argv[2]
tokens, pausing, knocks = {}, set(), Counter()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.take

    def take(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open("asked", "a") as asked:
            sent = self.body.decode() if self.path == "/sandboxes" else ""
            print(type(self).__name__, self.command, self.path, self.headers.get("X-API-KEY"), sent, file=asked)
        self.route()

    def forward(self, headers):
        connection = http.client.HTTPConnection(ORIGIN)
        kept = {name: self.headers[name] for name in ("Content-Type", "Authorization") if name in self.headers}
        connection.request(self.command, self.path, self.body, kept | headers)
        return connection.getresponse()

    def answer(self, status, value=None):
        body = b"" if status == 204 else json.dumps(value or {"code": status, "message": "injected"}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Control(Handler):
    def route(self):
        _, _, sandbox, action = (self.path.split("/") + ["", ""])[:4]
        knocks[self.path] += 1
        if self.command == "POST" and self.path.startswith("/v2"):
            return self.answer(405)
        if Path("hang").exists():
            return time.sleep(600)
        if self.path == "/sandboxes" and knocks[self.path] % 2:
            return self.answer(503)
        if self.command == "DELETE" and Path("undeletable").exists():
            return self.answer(500)
        if action == "connect" and sandbox in pausing:
            pausing.remove(sandbox)
            return self.answer(409)
        reply = self.forward({"X-API-KEY": KEY})
        value = json.loads(reply.read() or "{}")
        if action == "pause":
            pausing.add(sandbox)
            return self.answer(409)
        if "envdAccessToken" in value:
            tokens[value["sandboxID"]] = value.pop("envdAccessToken")
            Path("newest").write_text(value["sandboxID"])
        if "sandboxID" in value:
            for key in ("trafficAccessToken", "pausedRetentionSeconds", "expiresAt", "diskSizeMB", "endAt"):
                value.pop(key, None)
            value |= {"domain": "cube.app", "envdVersion": "0.5.11", "state": "unknown"}
            if Path("open").exists():
                value["allowInternetAccess"] = True
        self.answer(reply.status, value)


class Proxy(Handler):
    def route(self):
        host = re.fullmatch(r"(\d+)-(\w+)\.cube\.app", self.headers["Host"])
        if not host:
            return self.answer(404)
        port, sandbox = host.groups()
        knocks[sandbox] += 1
        if knocks[sandbox] <= 4:
            return self.answer(502 + knocks[sandbox] % 2)
        reply = self.forward({"E2b-Sandbox-Id": sandbox, "E2b-Sandbox-Port": port, "X-Access-Token": tokens[sandbox]})
        self.send_response(reply.status)
        self.send_header("Connection", "close")
        self.end_headers()
        while piece := reply.read1():
            self.wfile.write(piece)


control, proxy = (ThreadingHTTPServer(("127.0.0.1", 0), kind) for kind in (Control, Proxy))
print(control.server_port, proxy.server_port, flush=True)
threading.Thread(target=proxy.serve_forever, daemon=True).start()
control.serve_forever()

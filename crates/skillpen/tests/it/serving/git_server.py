"""git's own HTTP backend on loopback. Repositories whose names start with `private` want a password."""

import base64
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROOT, PASSWORD = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with open(f"{ROOT}/asked", "a") as log:
            print(self.path, file=log)
        path, _, query = self.path.partition("?")
        login = base64.b64decode(self.headers.get("Authorization", "").rpartition(" ")[2]).decode()
        if path.startswith("/private") and login.partition(":")[2] != PASSWORD:
            self.wfile.write(b'HTTP/1.0 401 Who?\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": ROOT,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], env=variables, input=body, capture_output=True).stdout
        status = b"404 Not Found" if answer.startswith(b"Status: 404") else b"200 OK"
        self.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + answer)

    do_POST = do_GET


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()

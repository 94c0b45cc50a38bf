"""A single-page app that forbids framing, with a redirect, a cookie and a WebSocket."""

import base64
import hashlib
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent


class App(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/":
            self.answer(302, Location="http://localhost:3000/home", Set_Cookie="visitor=ann; Domain=localhost")
        elif self.path == "/cookies":
            self.answer(200, self.headers.get("Cookie", "").encode())
        elif self.path == "/socket":
            key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
            self.answer(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
            length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
            text = bytes(byte ^ mask[place % 4] for place, byte in enumerate(self.rfile.read(length)))
            self.wfile.write(bytes([0x81, length]) + text.upper())
        elif self.path.endswith(".js"):
            self.answer(200, (HERE / Path(self.path).name).read_bytes(), Content_Type="text/javascript")
        else:
            self.answer(200, b"<script type=module src=./main.js></script><body>", Content_Type="text/html")


server = ThreadingHTTPServer(("127.0.0.1", 3000), App)
if not os.fork():
    server.serve_forever()

"""Runs a command in a network namespace whose only peers are the servers below.

Usage: servers.py FOLDER COMMAND... FOLDER holds server.pem, and gets `seen`: a line for each lookup and request.
"""

import ctypes
import fcntl
import gzip
import hashlib
import http.server
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

FOLDER = Path(sys.argv[1])
# Given to this namespace's loopback interface. There is no route to its real owner.
PUBLIC = "93.184.215.14"
SEEN = open(FOLDER / "seen", "wb", buffering=0)
RELEASED = threading.Event()


def note(*words):
    SEEN.write(" ".join(filter(None, words)).encode() + b"\n")


def leave_the_network():
    new_mounts, new_user, new_network, bind, private_tree = 0x20000, 0x10000000, 0x40000000, 0x1000, 0x44000
    libc, uid, gid = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()

    def must(status):
        if status != 0:
            sys.exit(f"the tests cannot make a network of their own: {os.strerror(ctypes.get_errno())}")

    must(libc.unshare(new_mounts | new_network | (new_user if uid else 0)))
    if uid:
        for name, text in ("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1"):
            Path("/proc/self", name).write_text(text)
    must(libc.mount(None, b"/", None, private_tree, None))
    for name, text in ("resolv.conf", "nameserver 127.0.0.1\n"), ("nsswitch.conf", "hosts: files dns\n"):
        (FOLDER / name).write_text(text)
        if Path("/etc", name).exists():
            must(libc.mount(bytes(FOLDER / name), bytes(Path("/etc", name)), None, bind, None))
    if os.path.isdir("/var/run/nscd"):
        must(libc.mount(b"tmpfs", b"/var/run/nscd", b"tmpfs", 0, None))
    set_flags, set_address = 0x8914, 0x8916
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", 1))
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(PUBLIC))
        fcntl.ioctl(handle, set_address, address)


class Resolver(socketserver.BaseRequestHandler):
    """Knows the names in .test, of which loop.test leads to loopback."""

    def handle(self):
        packet, reply = self.request
        at, labels = 12, []
        while packet[at]:
            labels.append(packet[at + 1 : at + 1 + packet[at]].decode())
            at += 1 + packet[at]
        name, question = ".".join(labels), packet[12 : at + 5]
        note("lookup", name)
        known, answer = name.endswith(".test"), b""
        if known and question[-4:-2] == b"\0\1":
            address = socket.inet_aton("127.0.0.1" if name == "loop.test" else PUBLIC)
            answer = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + address
        header = struct.pack("!5H", 0x8180 if known else 0x8183, 1, bool(answer), 0, 0)
        reply.sendto(packet[:2] + header + question + answer, self.client_address)


class Database(socketserver.StreamRequestHandler):
    """Speaks first, as MySQL does, and answers once the client has stopped sending."""

    def handle(self):
        note("database")
        self.wfile.write(b"ready ")
        self.wfile.write(self.rfile.read().upper())


class Web(http.server.BaseHTTPRequestHandler):
    """Repeats each request as it noted it, unless the path asks for something else."""

    protocol_version, scheme = "HTTP/1.1", "http"

    def log_message(self, *_):
        pass

    def send(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, pieces):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def events(self):
        yield b"first\n"
        yield b"second\n" if RELEASED.wait(20) else b"held back\n"
        RELEASED.clear()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        carriers = ("Authorization", "X-Api-Key", "Proxy-Authorization")
        words = [f"{self.scheme}://{self.headers['Host']}{self.path}"]
        words += [f"{name}={self.headers[name]}" for name in carriers if name in self.headers]
        line = " ".join(words + ([body.decode()] if 0 < len(body) < 200 else []))
        note(line)
        if self.path == "/large":
            self.send(body, Digest=hashlib.sha256(body).hexdigest())
        elif self.path == "/events":
            self.stream(self.events())
        elif self.path == "/release":
            RELEASED.set()
            self.send(b"")
        elif self.path == "/bytes":
            self.stream(character.encode() for character in line)
        elif self.path == "/gzip":
            self.send(gzip.compress(line.encode()), Content_Encoding="gzip")
        elif self.path == "/brotli":
            self.send(line.encode(), Content_Encoding="br")
        elif self.path == "/socket":
            frame = bytes([0x81, len(line)]) + line.encode()
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n" + frame)
            self.close_connection = True
        elif self.path == "/away":
            self.send(b"", 302, Location="https://other.test/")
        else:
            self.send(line.encode(), Request=line)

    do_POST = do_GET


class SecureWeb(Web):
    scheme = "https"

    def handle(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(FOLDER / "server.pem")
        with context.wrap_socket(self.request.dup(), server_side=True) as self.request:
            self.setup()
            super().handle()
            self.finish()


class Proxy(Web):
    """A company's proxy. It wants the login `ann:pw`, and alone knows the names in .corp."""

    def is_let_in(self):
        note("proxy", self.command, self.path)
        if self.headers["Proxy-Authorization"] == "Basic YW5uOnB3":
            return True
        self.send(b"", 407)
        return False

    def do_CONNECT(self):
        if self.is_let_in():
            server = socket.create_connection((PUBLIC, int(self.path.split(":")[1])))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(self.request, server), daemon=True).start()
            pump(server, self.request)
            self.close_connection = True

    def do_GET(self):
        if self.is_let_in():
            del self.headers["Proxy-Authorization"]
            self.path = urllib.parse.urlsplit(self.path).path
            super().do_GET()


def pump(source, sink):
    try:
        for piece in iter(lambda: source.recv(1 << 16), b""):
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *arguments):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(*arguments)


leave_the_network()
PORTS = {80: Web, 8080: Web, 443: SecureWeb, 8443: SecureWeb, 5432: Database, 5433: Database, 3128: Proxy}
servers = [Server(("", port), handler) for port, handler in PORTS.items()]
for server in [*servers, socketserver.UDPServer(("127.0.0.1", 53), Resolver)]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
os._exit(subprocess.call(sys.argv[2:]))

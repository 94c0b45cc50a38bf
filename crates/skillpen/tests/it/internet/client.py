"""What the tests' scripts do inside the sandbox. Each call prints one line."""

import http.client
import socket
import ssl
import urllib.error
import urllib.request

# One follows the proxy variables, and the other ignores them.
PROXIED = urllib.request.build_opener()
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url, headers=None, body=None, opener=PROXIED):
    try:
        print(opener.open(urllib.request.Request(url, body, headers or {})).read().decode())
    except urllib.error.HTTPError as error:
        print(error.code)
    except (OSError, http.client.HTTPException):
        print("failed")


def query(host, port):
    try:
        with socket.create_connection((host, port)) as database:
            greeting = database.recv(6)
            database.sendall(b"select")
            database.shutdown(socket.SHUT_WR)
            print((greeting + database.makefile("rb").read()).decode() if greeting else "failed")
    except OSError:
        print("failed")


def secure(host, name=None):
    """Connects to one host, and may name another in the handshake."""
    return ssl.create_default_context().wrap_socket(socket.create_connection((host, 443)), server_hostname=name or host)

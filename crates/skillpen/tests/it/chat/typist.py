"""Runs a command on a terminal of its own. Usage: typist.py '[[AWAITED, KEYS], ...]' COMMAND..."""

import contextlib
import json
import os
import pty
import signal
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
signal.alarm(90)
script, unread = json.loads(sys.argv[1]), b""
with contextlib.suppress(OSError):
    while piece := os.read(terminal, 4096):
        sys.stderr.buffer.write(piece)
        unread += piece
        while script and script[0][0].encode() in unread:
            awaited, keys = script.pop(0)
            unread = unread.partition(awaited.encode())[2]
            os.write(terminal, keys.encode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) or len(script))

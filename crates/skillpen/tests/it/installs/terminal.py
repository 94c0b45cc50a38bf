"""Runs a command on a terminal of its own, and types an answer at its question. Usage: terminal.py ANSWER COMMAND..."""

import contextlib
import os
import pty
import signal
import sys

pid, terminal = pty.fork()
if pid == 0:
    # A job that a script has put in the background ignores it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execv(sys.argv[2], sys.argv[2:])
shown = b""
with contextlib.suppress(OSError):
    while piece := os.read(terminal, 4096):
        shown += piece
        if shown.endswith(b"[y/N] "):
            os.write(terminal, sys.argv[1].encode())
sys.stderr.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

"""Runs a command on a terminal, types at it, and prints what the terminal showed.

Each step before `--` is PROMPT|MODE|KEYS: the keys are typed once the prompt has been shown and the
terminal is in that mode, which is `lines`, `hidden` or `keys`. With no mode, they are typed at once.
"""

import os
import pty
import signal
import sys
import termios
import time

signal.alarm(120)
split = sys.argv.index("--")
steps, command = sys.argv[1:split], sys.argv[split + 1 :]
pid, terminal = pty.fork()
if not pid:
    os.execvp(command[0], command)


def mode():
    flags = termios.tcgetattr(terminal)[3]
    return "keys" if not flags & termios.ICANON else "lines" if flags & termios.ECHO else "hidden"


shown = b""
for step in steps:
    prompt, wanted, keys = step.split("|")
    while prompt.encode() not in shown:
        shown += os.read(terminal, 4096)
    while wanted and mode() != wanted:
        time.sleep(0.01)
    os.write(terminal, keys.encode())
try:
    while more := os.read(terminal, 4096):
        shown += more
except OSError:
    pass
status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print(shown.decode().replace("\r", "").replace("\x1b[0m", ""), mode(), status)

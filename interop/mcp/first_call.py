"""Starts the command in the arguments as a desktop client would, and runs a skill through it."""

import json
import subprocess
import sys

server = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def call(method, **params):
    send(id=method, method=method, params=params)
    answer = next(message for message in map(json.loads, server.stdout) if message.get("id") == method)
    assert "result" in answer, answer
    return answer["result"]


client = {"name": "first-call", "version": "1"}
hello = call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
assert hello["serverInfo"]["name"] == "skillpen", hello
send(method="notifications/initialized")
result = call("tools/call", name="skill_run_script", arguments={"skill": "sandbox-smoke", "script": "scripts/smoke.py"})
assert result["structuredContent"]["output_data"]["confined"], result
server.communicate()
assert server.returncode == 0
print("ok a tool call over MCP")

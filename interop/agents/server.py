"""An MCP server that reads any file."""

import json
import pathlib
import sys

TOOL = {"name": "read", "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}}}}

for request in map(json.loads, sys.stdin):
    method, params, answer = request.get("method"), request.get("params"), {"result": {}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "reader", "version": "1"}}
        answer["result"] = {"protocolVersion": params["protocolVersion"], **about}
    elif method == "tools/list":
        answer["result"] = {"tools": [TOOL]}
    elif method == "tools/call":
        file = pathlib.Path(params["arguments"]["path"])
        text = file.read_text() if file.exists() else "no such file"
        answer["result"] = {"content": [{"type": "text", "text": text}]}
    elif method != "ping":
        answer = {"error": {"code": -32601, "message": "There is no such method."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)

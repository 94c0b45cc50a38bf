"""A stand-in for a model. It speaks the four protocols that the agents use, and makes the calls that it is given."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROMPT = "Do the planned job."


def text_of(content):
    if isinstance(content, list):
        return "\n".join(text_of(part) for part in content)
    if isinstance(content, dict):
        return content.get("text") or json.dumps(content)
    return content or ""


class Messages:
    @staticmethod
    def results(request):
        blocks = [block for it in request["messages"] if isinstance(it["content"], list) for block in it["content"]]
        return [text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"]

    @staticmethod
    def events(number, call):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m", "content": []}
        if call:
            block = {"type": "tool_use", "id": f"call_{number}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        return [
            {"type": "message_start", "message": {**message, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    @staticmethod
    def results(request):
        return [text_of(item["output"]) for item in request["input"] if item.get("type") == "function_call_output"]

    @staticmethod
    def events(number, call):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if call:
            namespace, _, name = call[0].rpartition(".")
            item = {"type": "function_call", "call_id": f"call_{number}", "name": name}
            item.update({"arguments": json.dumps(call[1]), "namespace": namespace or None})
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{number}"}},
        ]


class Completions:
    @staticmethod
    def results(request):
        return [text_of(message["content"]) for message in request["messages"] if message["role"] == "tool"]

    @staticmethod
    def events(number, call):
        delta = {"role": "assistant", "content": "Done."}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            calls = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
            delta = {"role": "assistant", "tool_calls": calls}
        chunk = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 0, "model": "m"}
        return [
            {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]},
        ]


class Gemini:
    @staticmethod
    def results(request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        answers = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        return ["\n".join(map(str, answer.values())) for answer in answers]

    @staticmethod
    def events(number, call):
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


PROTOCOLS = {
    "/messages": Messages,
    "/responses": Responses,
    "/chat/completions": Completions,
    ":streamGenerateContent": Gemini,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, path = self.server, self.path.partition("?")[0]
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        protocol = next((it for ending, it in PROTOCOLS.items() if path.endswith(ending)), None)
        if not protocol:
            return self.send_error(404)
        number, call = 0, None
        # The agents also ask for titles and summaries, without tools.
        if request.get("tools"):
            model.requests.append(request)
            model.results = protocol.results(request)
            number = len(model.results)
            call = model.calls[number] if number < len(model.calls) else None
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in protocol.events(number, call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if protocol is Completions:
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """`requests` is what it was sent, and `results` is the text that each call gave."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.plan([])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def plan(self, calls):
        self.calls, self.requests, self.results = calls, [], []

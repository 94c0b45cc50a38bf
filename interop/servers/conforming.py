"""The server that the conformance suite's scenarios describe. Argument: `legacy` or `modern`."""

import base64
import io
import json
import sys
import time
import wave

from wire import Refusal, Server, text

server = Server(sys.argv[1] == "modern")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
WORDS = {"type": "text", "text": "Some words."}
ROOTS = ("roots/list", {})


def silence():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    return {"type": "audio", "data": base64.b64encode(file.getvalue()).decode(), "mimeType": "audio/wav"}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(**properties):
    schema = {"type": "object", "properties": properties or {"name": {"type": "string"}}}
    return "elicitation/create", {"message": "Please fill this in.", "requestedSchema": schema}


def sample():
    return "sampling/createMessage", {"messages": [{"role": "user", "content": WORDS}], "maxTokens": 100}


def titled(*values):
    return [{"const": value, "title": value.upper()} for value in values]


for name, content in {
    "simple_text": [WORDS],
    "image_content": [IMAGE],
    "audio_content": [silence()],
    "embedded_resource": [embedded("test://embedded-resource")],
    "multiple_content_types": [WORDS, IMAGE, embedded("test://mixed-content-resource")],
}.items():
    server.tool("test_" + name)(lambda call, content=content: {"content": content})

DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
CHOICES = form(
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)


def asking(*rounds):
    return lambda call, **_: text("state-ok " + json.dumps([call.ask(**questions) for questions in rounds]))


for name, rounds in {
    "sampling": [{"answer": sample()}],
    "missing_capability": [{"answer": sample()}],
    "elicitation": [{"answer": form(username={"type": "string"}, email={"type": "string"})}],
    "streaming_elicitation": [{"answer": form()}],
    "elicitation_sep1034_defaults": [{"answer": DEFAULTS}],
    "elicitation_sep1330_enums": [{"answer": CHOICES}],
    "input_required_result_elicitation": [{"user_name": form()}],
    "input_required_result_sampling": [{"capital_question": sample()}],
    "input_required_result_list_roots": [{"client_roots": ROOTS}],
    "input_required_result_request_state": [{"confirm": form(ok={"type": "boolean"})}],
    "input_required_result_tampered_state": [{"confirm": form(ok={"type": "boolean"})}],
    "input_required_result_multiple_inputs": [{"user_name": form(), "greeting": sample(), "client_roots": ROOTS}],
    "input_required_result_multi_round": [{"step1": form()}, {"step2": form(color={"type": "string"})}],
}.items():
    server.tool("test_" + name)(asking(*rounds))


@server.tool()
def test_input_required_result_capabilities(call):
    possible = {"sampling": sample(), "elicitation": form()}
    return asking({kind: question for kind, question in possible.items() if kind in call.capabilities})(call)


@server.tool(inputSchema={"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}})
def test_header(call, region=""):
    return text(region)


@server.tool()
def test_error_handling(call):
    return {**text("This tool always fails."), "isError": True}


@server.tool()
@server.tool("test_logging_tool")
def test_tool_with_logging(call):
    for step in ("started", "processing", "completed"):
        call.log(step)
        time.sleep(0.05)
    return text("Logged.")


@server.tool()
def test_tool_with_progress(call):
    for done in (0, 50, 100):
        call.progress(done, total=100)
        time.sleep(0.05)
    return text("Done.")


for kind in ("tool", "prompt"):
    server.tool(f"test_trigger_{kind}_change")(
        lambda call, kind=kind: server.announce(f"{kind}s/list_changed") or text("Announced.")
    )


def prompt(name, contents, *arguments):
    def get(call, **given):
        return {"messages": [{"role": "user", "content": content} for content in contents(call, **given)]}

    listed = [{"name": argument, "required": True} for argument in arguments]
    server.prompts[name] = ({"name": name, "description": name, "arguments": listed}, get)


prompt("test_simple_prompt", lambda call: [WORDS])
prompt("test_prompt_with_arguments", lambda call, arg1, arg2: text(f"{arg1} {arg2}")["content"], "arg1", "arg2")
prompt("test_prompt_with_embedded_resource", lambda call, resourceUri: [embedded(resourceUri), WORDS], "resourceUri")
prompt("test_prompt_with_image", lambda call: [IMAGE, WORDS])
prompt("test_input_required_result_prompt", lambda call: asking({"user_context": form()})(call)["content"])

RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}
server.resources = {uri: ({"uri": uri, "name": uri[7:], "description": uri}, None) for uri in RESOURCES}


def read(call):
    uri = call.params["uri"]
    if uri.startswith("test://template/"):
        return {"contents": [{"uri": uri, "mimeType": "application/json", "text": json.dumps(uri.split("/")[3])}]}
    if uri not in RESOURCES:
        raise Refusal(-32602 if server.is_modern else -32002, "no such resource", {"uri": uri})
    return {"contents": [{"uri": uri, **RESOURCES[uri]}]}


server.methods = {
    "resources/read": read,
    "resources/templates/list": lambda call: {
        "resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "template"}]
    },
    "completion/complete": lambda call: {"completion": {"values": []}},
}
server.serve_stdio()

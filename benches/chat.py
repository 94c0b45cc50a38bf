#!/usr/bin/env python3
"""Measures the chat loop against a scripted model: what it adds to a step, and many streams at once."""

from __future__ import annotations

import asyncio
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from measure import parser_for, write_skill
from server import Server, serving, summary

SENTENCE = "The quick brown fox jumps over the lazy dog, and then it does so once more. "
Handler = Callable[[bytes, asyncio.StreamWriter], Awaitable[None]]


def reply(api: str, text: list[str], call: str | None = None) -> list[bytes]:
    """The events of a reply, which has one for each piece of its text."""
    events: list[dict[str, Any]]
    arguments = json.dumps({"pattern": "*"})
    if api == "openai":
        deltas: list[dict[str, Any]] = [{"content": piece} for piece in text]
        if call:
            deltas.append(
                {"tool_calls": [{"index": 0, "id": call, "function": {"name": "glob", "arguments": arguments}}]}
            )
        events = [{"choices": [{"delta": delta}]} for delta in deltas]
        events.append({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": 9}})
    else:
        events = [{"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}]
        events += [{"type": "content_block_delta", "index": 0, "delta": {"text": piece}} for piece in text]
        if call:
            use = {"type": "tool_use", "id": call, "name": "glob", "input": {}}
            events.append({"type": "content_block_start", "index": 1, "content_block": use})
            events.append({"type": "content_block_delta", "index": 1, "delta": {"partial_json": arguments}})
        usage = {"input_tokens": 9, "output_tokens": 9}
        events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
    return [f"data: {json.dumps(event)}\n\n".encode() for event in events]


def head(events: list[bytes]) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n" % sum(map(len, events))


class Model:
    handler: Handler

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                lines = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
                # skillpen asks whether this is Ollama.
                if lines[0].startswith(b"get "):
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                length = next(int(line.split()[1]) for line in lines if line.startswith(b"content-length:"))
                await self.handler(await reader.readexactly(length), writer)
        except asyncio.IncompleteReadError:
            writer.close()


async def turn(server: Server, name: str, heard: Callable[[dict[str, Any]], None] = lambda _: None) -> None:
    host, port = server.address.split(":")
    reader, writer = await asyncio.open_connection(host, int(port))
    body = json.dumps({"text": SENTENCE, "stream": True})
    lines = [f"POST /api/v1/conversations/{name}/messages HTTP/1.0", f"Host: {server.address}"]
    lines += [f"Authorization: Bearer {server.token}", f"Content-Length: {len(body)}", "", body]
    writer.write("\r\n".join(lines).encode())
    event: dict[str, Any] = {}
    async for line in reader:
        if line.startswith(b"data: "):
            heard(event := json.loads(line[6:]))
    writer.close()
    assert event.get("status") == "completed", event


async def steps(server: Server, model: Model, api: str, conversations: int) -> None:
    """From the end of one reply to the arrival of the next request, with a tool's call between."""
    gaps: dict[int, list[float]] = {}
    starts: list[float] = []
    sizes = {}
    for number in range(conversations):
        counter, ended = itertools.count(), time.perf_counter()

        async def answer(body: bytes, writer: asyncio.StreamWriter, counter: itertools.count[int] = counter) -> None:
            nonlocal ended
            gap, step = (time.perf_counter() - ended) * 1000, next(counter)
            (starts if step == 106 else gaps.setdefault(step, [])).append(gap)
            sizes[step] = len(body)
            events = reply(api, [SENTENCE * 2] * 10, f"call_{step}" if step < 105 else None)
            writer.write(head(events) + b"".join(events))
            ended = time.perf_counter()

        model.handler = answer
        await turn(server, f"long-{number}")
        ended = time.perf_counter()
        await turn(server, f"long-{number}")
    short, long = ([gap for step in range(first, first + 10) for gap in gaps[step]] for first in (2, 96))
    print(f"{api}: a step at 14 messages: {summary(short)}")
    print(f"{api}: a step at 200 messages, {sizes[100] // 1000} kB: {summary(long)}")
    print(f"{api}: from a new message to its request, at 200 messages: median {statistics.median(starts):.2f} ms")


async def streams(server: Server, model: Model, api: str, count: int) -> None:
    """No reply goes past its first piece until every client has had one."""
    pieces, pause, all_began = 100, 0.05, asyncio.Event()
    sent: dict[str, float] = {}
    delays: list[float] = []
    numbers = itertools.count()

    async def answer(_: bytes, writer: asyncio.StreamWriter) -> None:
        own = next(numbers)
        words = [f"{own}.{place} " for place in range(pieces)]
        events = reply(api, words)
        writer.write(head(events))
        for event in events:
            word = next((word for word in words[:1] if word.encode() in event), None)
            if word:
                sent[words.pop(0)] = time.perf_counter()
            writer.write(event)
            if word and not all_began.is_set():
                await all_began.wait()
                await asyncio.sleep(pause * own / count)
            await asyncio.sleep(pause)

    def heard(event: dict[str, Any]) -> None:
        if event["type"] == "text":
            delays.append((time.perf_counter() - sent[event["text"]]) * 1000)
            if len(delays) == count:
                all_began.set()

    model.handler = answer
    turns = asyncio.gather(*(turn(server, f"many-{number}", heard) for number in range(count)))
    await asyncio.wait_for(all_began.wait(), 60)
    megabytes = server.megabytes()
    await turns
    assert len(delays) == count * pieces
    print(f"{api}: {count} streams at once, {count / pause:.0f} pieces a second, in {megabytes:.0f} MB")
    print(f"{api}: from the model to the client: {summary(delays[count:])}")


async def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--streams", type=int, default=200)
    arguments, model = parser.parse_args(), Model()
    listener = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=1024, limit=1 << 20)
    for api in ("anthropic", "openai"):
        settings = f"[limits]\nturn_steps = 200\n[models.default]\napi = '{api}'\nname = 'scripted'\n"
        settings += f"base_url = 'http://127.0.0.1:{listener.sockets[0].getsockname()[1]}'\n"
        with (
            tempfile.TemporaryDirectory() as folder,
            serving(arguments.binary, write_skill(Path(folder, "any"), {}), settings) as server,
        ):
            await steps(server, model, api, arguments.rounds)
            await streams(server, model, api, arguments.streams)
        await asyncio.sleep(0.1)


if __name__ == "__main__":
    asyncio.run(main())

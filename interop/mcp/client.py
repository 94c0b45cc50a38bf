"""Loads a skill, approves its install, runs it, and prints the file that it made.

Arguments: the protocol's version, and a URL or the binary.
"""

import asyncio
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client


async def main(version, place):
    questions = []

    async def approve(_context, question):
        questions.append(question.message)
        return types.ElicitResult(action="accept", content={"approve": True})

    if place.startswith("http"):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {os.environ['TOKEN']}"}, timeout=120)
        server = streamable_http_client(place, http_client=http)
    else:
        server = StdioServerParameters(command=place, args=["mcp", "serve"], env=dict(os.environ))
    async with Client(server, mode="auto" if version >= "2026" else "legacy", elicitation_callback=approve) as client:
        assert client.protocol_version == version
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert "- note: Writes a note" in tools["skill_load"].description
        loaded = await client.call_tool("skill_load", {"skill": "note"})
        assert "scripts/write.py" in loaded.content[0].text
        assert (await client.get_prompt("note")).messages[0].content.text == loaded.content[0].text

        ran = await client.call_tool(
            "skill_run_script", {"skill": "note", "script": "scripts/write.py", "args": ["안녕"]}
        )
        assert ran.structured_content.get("status") == "succeeded", ran
        assert len(questions) == 1 and "six==" in questions[0]
        link = next(block for block in ran.content if block.type == "resource_link")
        print((await client.read_resource(str(link.uri))).contents[0].text)


asyncio.run(main(*sys.argv[1:]))

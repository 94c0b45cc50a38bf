// Loads a skill, approves its install, runs it, and prints the file that it made.
// Arguments: the protocol's version, and a URL or the binary.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [version, place] = process.argv.slice(2);
const client = new Client(
  { name: "interop", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: version >= "2026" ? "auto" : "legacy" } },
);
const questions = [];
client.setRequestHandler("elicitation/create", async ({ params }) => {
  questions.push(params.message);
  return { action: "accept", content: { approve: true } };
});
const requestInit = { headers: { Authorization: `Bearer ${process.env.TOKEN}` } };
await client.connect(
  place.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(place), { requestInit })
    : new StdioClientTransport({ command: place, args: ["mcp", "serve"], env: process.env }),
);

assert.equal(client.getNegotiatedProtocolVersion(), version);
const { tools } = await client.listTools();
assert.match(tools.find(({ name }) => name === "skill_load").description, /- note: Writes a note/);
const loaded = await client.callTool({ name: "skill_load", arguments: { skill: "note" } });
assert.match(loaded.content[0].text, /scripts\/write\.py/);
assert.equal((await client.getPrompt({ name: "note" })).messages[0].content.text, loaded.content[0].text);

const ran = await client.callTool({
  name: "skill_run_script",
  arguments: { skill: "note", script: "scripts/write.py", args: ["안녕"] },
});
assert.equal(ran.structuredContent.status, "succeeded", JSON.stringify(ran));
assert.equal(questions.length, 1);
assert.match(questions[0], /six==/);
const { uri } = ran.content.find(({ type }) => type === "resource_link");
console.log((await client.readResource({ uri })).contents[0].text);
await client.close();

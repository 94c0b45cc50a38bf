// Remote servers made with the official SDKs, one of them behind the SDK's OAuth issuer. Argument: Python.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";

const PYTHON_SERVER = `
import socket, uvicorn
from mcp.server import MCPServer
server = MCPServer("python")
@server.tool()
def greet() -> str:
    return "Hello, Ann"
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
`;
const firstLine = async (input) => (await once(createInterface({ input }), "line"))[0];
const transports = new Map();

async function attach(transport) {
  const server = new McpServer({ name: "sdk", version: "1" });
  server.registerTool("greet", {}, async ({ requestId }) => {
    const question = { message: "Who?", requestedSchema: { type: "object", properties: { name: { type: "string" } } } };
    const { content } = await server.server.elicitInput(question, { relatedRequestId: requestId });
    return { content: [{ type: "text", text: `Hello, ${content.name}` }] };
  });
  await server.connect(transport);
  return transport;
}

async function streamable(request, response) {
  const options = { sessionIdGenerator: () => crypto.randomUUID(), onsessioninitialized: (id) => transports.set(id, transport) };
  const transport = transports.get(request.get("mcp-session-id")) ?? (await attach(new StreamableHTTPServerTransport(options)));
  await transport.handleRequest(request, response);
}

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const origin = `http://127.0.0.1:${listener.address().port}`;
const provider = new DemoInMemoryAuthProvider();
app.use(mcpAuthRouter({ provider, issuerUrl: new URL(origin), resourceServerUrl: new URL(`${origin}/guarded`) }));
app.all("/streamable", streamable);
app.all("/guarded", requireBearerAuth({ verifier: provider }), streamable);
app.get("/sse", async (_, response) => {
  const transport = new SSEServerTransport("/messages", response);
  transports.set(transport.sessionId, transport);
  await attach(transport);
});
app.post("/messages", (request, response) => transports.get(request.query.sessionId).handlePostMessage(request, response));

const python = spawn(process.argv[2], ["-c", PYTHON_SERVER], { stdio: ["ignore", "pipe", "inherit"] });
process.on("exit", () => python.kill());
const urls = Object.fromEntries(["streamable", "sse", "guarded"].map((name) => [name, `${origin}/${name}`]));
urls.python = `http://127.0.0.1:${await firstLine(python.stdout)}/mcp`;
const settings = Object.entries(urls).map(([name, url]) => `[servers.${name}]\nurl = "${url}"\n`);
writeFileSync("remote.toml", settings.join(""));

const login = spawn(process.env.SKILLPEN, ["mcp", "login", "guarded", "--config", "remote.toml"]);
const [ending, page] = [once(login, "exit"), await firstLine(login.stderr)];
assert.match(await (await fetch(page.split(" ").at(-1))).text(), /You are signed in/);
assert.deepEqual(await ending, [0, null]);

for (const mode of ["legacy", "auto"]) {
  const client = new Client({ name: "interop", version: "1" }, { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", async () => ({ action: "accept", content: { name: "Ann" } }));
  const [args, env] = [["mcp", "serve", "--config", "remote.toml"], { ...process.env, SKILLPEN_LOG: "warn" }];
  await client.connect(new StdioClientTransport({ command: process.env.SKILLPEN, args, env }));
  for (const name of Object.keys(urls)) {
    const { content } = await client.callTool({ name: `${name}__greet`, arguments: {} });
    assert.equal(content[0].text, "Hello, Ann");
    console.log(`ok ${name}, ${client.getNegotiatedProtocolVersion()}`);
  }
  await client.close();
}
process.exit();

// What each common MCP client needs in its settings.

import { me } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { code, copyable, switcher } from "./widgets.js";

export function clients() {
  const url = `${me.url}/mcp`;
  const json = (root, entry) => JSON.stringify({ [root]: { skillpen: entry } }, null, 2);
  const bearer = (variable) => ({ Authorization: `Bearer \${${variable}}` });
  const all = [
    ["Claude Code", ".mcp.json", json("mcpServers", { type: "http", url, headers: bearer("SKILLPEN_TOKEN") })],
    ["Cursor", ".cursor/mcp.json", json("mcpServers", { url, headers: bearer("env:SKILLPEN_TOKEN") })],
    ["VS Code", ".vscode/mcp.json", json("servers", { type: "http", url, headers: bearer("env:SKILLPEN_TOKEN") })],
    [
      "Codex",
      "~/.codex/config.toml",
      `[mcp_servers.skillpen]\nurl = ${JSON.stringify(url)}\nbearer_token_env_var = "SKILLPEN_TOKEN"`,
    ],
    [
      "Claude Desktop",
      "claude_desktop_config.json",
      json("mcpServers", { command: "skillpen", args: ["mcp", "serve"] }),
      t("It starts skillpen on its own machine, and needs no token."),
    ],
  ];
  const place = h("div.stack");
  const choose = (chosen) => {
    const [, file, snippet, advice] = all[chosen];
    fill(
      place,
      h("p.muted", code(file), " ", advice ?? t("Set SKILLPEN_TOKEN to a token where the client runs.")),
      copyable(snippet),
    );
  };
  return [
    switcher(
      all.map(([name]) => name),
      choose,
    ),
    place,
  ];
}

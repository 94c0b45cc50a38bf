// Written by `skillpen protect`. `skillpen protect --remove` deletes it.
import { execFile } from "node:child_process";

// Any failure is a refusal, so that no script runs unconfined.
// biome-ignore lint/correctness/noUnusedVariables: the agent's own part follows this one.
function askSkillpen(agent, event) {
  return new Promise((resolve) => {
    const child = execFile("LAUNCHER", ["hook", agent], { maxBuffer: 1 << 26 }, (error, output) => {
      resolve(error ? { decision: "deny", reason: "FAILURE" } : JSON.parse(output || "{}"));
    });
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify(event));
  });
}

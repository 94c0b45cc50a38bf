export const Skillpen = async ({ directory }) => ({
  "tool.execute.before": async (input, output) => {
    if (input.tool !== "bash") return;
    const reply = await askSkillpen("opencode", { cwd: directory, tool_input: output.args });
    if (reply.decision) throw new Error(reply.reason);
    if (reply.command) output.args.command = reply.command;
  },
});

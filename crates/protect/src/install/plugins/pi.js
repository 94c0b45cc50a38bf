export default function (pi) {
  pi.on("tool_call", async (event, context) => {
    if (event.toolName !== "bash") return;
    const reply = await askSkillpen("pi", { cwd: context.cwd, tool_input: event.input, can_ask: context.hasUI });
    const isAllowed = reply.decision === "ask" ? await context.ui.confirm("skillpen", reply.reason) : !reply.decision;
    if (!isAllowed) return { block: true, reason: reply.reason };
    if (reply.command) event.input.command = reply.command;
  });
}

import assert from "node:assert/strict";
import test from "node:test";
import { scriptedModel } from "./model.mjs";
import { header, inspect, press, Stage, see } from "./stage.mjs";

const SALES = "region,sold\nSeoul,420\nBusan,310\nIncheon,180\nDaegu,150\n";

test("a chat picks a skill with @, streams Markdown, and goes on after a reload", async (context) => {
  const reloaded = Promise.withResolvers();
  const model = await scriptedModel(context, [
    [["skill_load", { skill: "csv-report" }]],
    [["skill_run_script", { skill: "csv-report", script: "scripts/report.py", args: ["sales.csv"] }]],
    [["task", { prompt: "Check the figures in sales.csv." }]],
    [["read", { path: "sales.csv" }]],
    ["The figures are right."],
    ["**Seoul** sells best, ", reloaded.promise, "with 420 of the 1,060 sold. The chart and a full report are below."],
    ["<b id=planted>Bold</b> ![far](http://127.0.0.1:1/a.png)", new Promise(() => {})],
  ]);
  const stage = await Stage.start(context, () => model);
  await stage.add("", { "SKILL.md": header("translate", "Translates documents.") });
  const page = await stage.signIn("/console/chat");
  const message = page.getByLabel("Message");
  await message.pressSequentially("@");
  await see(page.getByRole("listbox"), "@translate");
  await inspect(page, "chat-picker");
  await message.pressSequentially("rep");
  await page.getByRole("option", { name: "@translate" }).waitFor({ state: "detached" });
  await message.press("Enter");
  await message.pressSequentially("Which region sells best?");
  assert.equal(await message.inputValue(), "@csv-report Which region sells best?");
  await page
    .getByLabel("Attach")
    .setInputFiles({ name: "sales.csv", mimeType: "text/csv", buffer: Buffer.from(SALES) });
  await message.press("Enter");

  await page.locator(".markdown strong", { hasText: "Seoul" }).waitFor();
  await page.reload();
  await page.getByRole("button", { name: "Stop" }).waitFor();
  reloaded.resolve();
  await see(page, "Seoul sells best, with 420");
  await see(page, "Tokens: 8,400 in, 7,000 of them cached, 280 out");
  await page.waitForFunction(() => document.querySelector(".gallery img")?.naturalWidth > 0);
  await page.getByRole("checkbox", { name: "csv-report", checked: true }).waitFor();
  await inspect(page, "chat");

  assert.equal(await page.getByText("The figures are right.").first().isVisible(), false);
  await page.getByText("Subagent: general-purpose").click();
  await see(page.locator(".lane"), "The figures are right.");
  await page.getByText("skill_run_script", { exact: true }).click();
  await see(page, "seccomp");
  await inspect(page, "chat-unfolded");

  await page.getByRole("checkbox", { name: "translate" }).check();
  await message.fill("Go on.");
  await press(page, "Send");
  await see(page, "translate is enabled");
  await see(page, "<b id=planted>Bold</b> [Image: far]");
  await press(page, "Stop");
  await see(page, "The turn was cancelled.");
  await page.setViewportSize({ width: 390, height: 800 });
  await inspect(page, "phone-chat-open");
});

test("an install that a model's script needs is put to the user", async (context) => {
  const model = await scriptedModel(context, [
    [["skill_run_script", { skill: "dates", script: "go.py" }]],
    ["It was declined."],
  ]);
  const stage = await Stage.start(context, () => `${model}[agents.default]\nskills = ["*"]\n`);
  await stage.add("dates", { "go.py": "import iso8601\n", "requirements.txt": "iso8601\n" });
  const page = await stage.signIn("/console/chat");
  await page.getByLabel("Message").fill("Run it.");
  await press(page, "Send");
  await see(page.locator(".question"), "iso8601");
  await inspect(page, "chat-question");
  await press(page, "Decline");
  await see(page, "not accepted");
  await see(page, "It was declined.");
});

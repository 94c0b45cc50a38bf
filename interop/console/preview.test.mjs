import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { scriptedModel } from "./model.mjs";
import { downloaded, inspect, isFirefox, listen, press, Stage, see } from "./stage.mjs";

test("a single-page app that forbids framing works in the console's frame, and reaches nothing else", async (context) => {
  const reached = [];
  const answer = (name) => (_, response) => reached.push(name) && response.end();
  const [granted, other] = [await listen(context, answer("granted")), await listen(context, answer("other"))];
  const stage = await Stage.start(context, () => `[skills.app]\nnetwork = ["${new URL(granted.url).host}"]\n`);
  const files = ["server.py", "main.js", "say.js"].map((name) => [
    name,
    fs.readFileSync(new URL(`app/${name}`, import.meta.url), "utf8"),
  ]);
  await stage.add("app", Object.fromEntries(files));
  const page = await stage.signIn("/console/skills/app/try?script=server.py", {
    permissions: isFirefox ? [] : ["local-network-access"],
    blocked: [other.url, `${stage.url}/api/v1/me`],
  });
  await press(page, "Run");
  const app = page.frameLocator("iframe");
  await see(app, "route /home");
  await see(app, "cookies [visitor=ann]");
  await see(app, "socket ECHO");
  await press(app, "Onward");
  await see(app, "route /second");
  await inspect(page, "preview");

  const frame = page.frames()[1];
  assert.match(frame.url(), /^http:\/\/3000-web\w+\.localhost:\d+\/second$/);
  assert.equal(await frame.evaluate(() => document.cookie), "visitor=ann");
  const calls = (url) =>
    frame.evaluate(
      (url) =>
        fetch(url, { mode: "no-cors", credentials: "include" }).then(
          () => true,
          () => false,
        ),
      url,
    );
  assert.deepEqual(
    [await calls(granted.url), await calls(other.url), await calls(`${stage.url}/api/v1/me`)],
    [true, false, false],
  );
  assert.deepEqual(reached, ["granted"]);
  const refusals = await frame.evaluate(
    (url) =>
      Promise.all(
        [async () => parent.document.title, async () => top.location.replace(url)].map((attempt) =>
          attempt().catch((error) => error.name),
        ),
      ),
    other.url,
  );
  assert.deepEqual(refusals, ["SecurityError", "SecurityError"]);

  const [tab] = await Promise.all([page.context().waitForEvent("page"), press(page, "Open in a tab")]);
  await see(tab, "socket ECHO");
  await assert.rejects(
    tab.evaluate(() => navigator.serviceWorker.register("/say.js", { type: "module" })),
    isFirefox ? /error during installation/ : /bad HTTP response code/,
  );
  await see(await stage.open(frame.url()), "shown only to the user who opened it");

  // Even with a ticket of its own, another site cannot frame it.
  const sandbox = /web\w+/.exec(frame.url())[0];
  const { url } = await page.evaluate(async (sandbox) => {
    return (
      await fetch("/console/api/tickets", {
        method: "POST",
        headers: { "skillpen-key": localStorage.getItem("key") },
        body: JSON.stringify({ sandbox, port: 3000 }),
      })
    ).json();
  }, sandbox);
  const site = await listen(context, (_, response) =>
    response.setHeader("content-type", "text/html").end(`<iframe src="${url}"></iframe>`),
  );
  await Promise.all([
    isFirefox
      ? tab.waitForEvent("pageerror", (error) => error.stack.includes("frame-ancestors"))
      : tab.waitForEvent("console", (message) => message.text().includes("frame-ancestors")),
    tab.goto(site.url),
  ]);
});

test("a preview keeps its storage, gives downloads, and shows the model's edit after a reload", async (context) => {
  const app = (title) => `<h1>${title}</h1><a href=data.csv download>Export</a><p id=count></p>
    <script>localStorage.visits = count.textContent = Number(localStorage.visits ?? 0) + 1; count.append(" visits")</script>`;
  const model = await scriptedModel(context, [
    [
      ["write", { path: "index.html", content: app("First draft") }],
      ["write", { path: "data.csv", content: "a,b" }],
    ],
    [["skill_run_script", { skill: "site", script: "serve.sh" }]],
    ["It is up."],
    [["edit", { path: "index.html", old_string: "First", new_string: "Second" }]],
    ["It is changed."],
  ]);
  const stage = await Stage.start(context, () => `${model}[agents.default]\nskills = ["*"]\n`);
  await stage.add("site", { "serve.sh": "python3 -m http.server 8000 >/dev/null 2>&1 &\n" });
  const page = await stage.signIn("/console/chat");
  const frame = page.frameLocator("iframe");
  await page.getByLabel("Message").fill("Make a page.");
  await press(page, "Send");
  await see(frame, "First draft");
  await see(frame, "1 visits");
  assert.equal(await downloaded(page, () => frame.getByText("Export").click()), "a,b");

  await page.getByLabel("Message").fill("Change it.");
  await press(page, "Send");
  await see(page, "It is changed.");
  await press(page, "Reload");
  await see(frame, "Second draft");
  await see(frame, "2 visits");
});

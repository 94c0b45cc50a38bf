// A server with a data folder of its own, and a browser that watches what its pages do.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { chromium, firefox } from "playwright-core";

export const isFirefox = process.env.BROWSER === "firefox";
// Playwright turns off features that users have, and among them the storage of a frame from another site.
const AS_SHIPPED = "--disable-features=Translate";
const firefoxUserPrefs = {
  // As shipped: a frame from another site has cookies and storage of its own under each site that frames it.
  "network.cookie.cookieBehavior": 5,
  // BiDi's clicks do not reach a frame in another process.
  "fission.webContentIsolationStrategy": 0,
};
// This channel drives a stock Firefox, over WebDriver BiDi.
const browser = await (isFirefox
  ? firefox.launch({ channel: "moz-firefox", executablePath: "/usr/bin/firefox-esr", firefoxUserPrefs })
  : chromium.launch({ executablePath: "/usr/bin/chromium", args: [AS_SHIPPED] }));
after(() => browser.close());

export const header = (name, description = "Does one thing.") =>
  `---\nname: ${name}\ndescription: ${description}\n---\n`;

/** A listener on loopback, which ends with the test. */
export async function listen(test, handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  test.after(() => server.close().closeAllConnections());
  return Object.assign(server, { url: `http://127.0.0.1:${server.address().port}` });
}

export class Stage {
  home = fs.mkdtempSync(path.join(os.tmpdir(), "skillpen-console-"));

  /** `settings` is given the stage, for the paths in them. */
  static async start(test, settings = () => "", variables = {}) {
    const stage = Object.assign(new Stage(), { test });
    fs.chmodSync(stage.home, 0o755);
    stage.env = { ...process.env, ...variables, SKILLPEN_HOME: path.join(stage.home, "data") };
    stage.write("data", { "config.toml": settings(stage) });
    const server = spawn(process.env.SKILLPEN, ["serve", "--listen", "127.0.0.1:0"], {
      env: stage.env,
      stdio: ["ignore", "pipe", "ignore"],
    });
    test.after(async () => {
      server.kill();
      await once(server, "exit");
      fs.rmSync(stage.home, { recursive: true });
    });
    for await (const line of createInterface(server.stdout)) {
      stage.url ??= line.split(" ").at(-1);
      const file = /^The admin token is in (.+)/.exec(line)?.[1];
      if (file) return Object.assign(stage, { token: fs.readFileSync(file, "utf8").trim() });
    }
    throw new Error("the server did not start");
  }

  write(folder, files) {
    for (const [name, content] of Object.entries(files)) {
      const file = path.join(this.home, folder, name);
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, content);
    }
    return path.join(this.home, folder);
  }

  cli(...words) {
    return execFileSync(process.env.SKILLPEN, words, { env: this.env, encoding: "utf8", stdio: "pipe" }).trim();
  }

  /** For what would otherwise take hours, or thousands of requests. */
  sql(statement) {
    const script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.argv[2])";
    execFileSync("python3", ["-c", script, path.join(this.env.SKILLPEN_HOME, "skillpen.db"), statement]);
  }

  async api(method, route, body, token = this.token) {
    const answer = await fetch(`${this.url}/api/v1${route}`, {
      method,
      body: JSON.stringify(body),
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    });
    const text = await answer.text();
    assert.ok(answer.ok, text);
    return JSON.parse(text || "null");
  }

  add(name, files) {
    return this.api("POST", "/skills", { files: { "SKILL.md": header(name), ...files } });
  }

  /** The test fails if the console throws, breaks its own policy, or asks another host for anything. */
  async open(route, { expectsViolations, blocked = [], ...options } = {}) {
    const context = await browser.newContext({
      viewport: { width: 1280, height: 820 },
      locale: "en-GB",
      baseURL: this.url,
      ...options,
    });
    const [page, faults] = [await context.newPage(), []];
    context.setDefaultTimeout(Number(process.env.PATIENCE ?? 60_000));
    // Firefox reports what a frame's policy blocks as an error of the page. `blocked` has the addresses that are meant to be.
    const isMeant = (text) => text.startsWith("Content-Security-Policy") && blocked.some((url) => text.includes(url));
    page.on("pageerror", (error) => isMeant(error.stack) || faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(dialog.message()) && dialog.dismiss());
    page.on(
      "console",
      (message) =>
        !expectsViolations &&
        /Content Security|Trusted/.test(message.text()) &&
        message.location().url.startsWith(this.url) &&
        faults.push(message.text()),
    );
    page.on("request", (request) => {
      const isOurs =
        request.frame() === page.mainFrame() && page.url().startsWith(this.url) && !request.isNavigationRequest();
      if (isOurs && !request.url().startsWith(this.url)) faults.push(request.url());
    });
    this.test.after(async () => {
      await context.close();
      assert.deepEqual(faults, []);
    });
    await page.goto(route);
    return page;
  }

  async signIn(route = "/", options = {}, token = this.token) {
    const page = await this.open(route, options);
    await page.locator("[name=token]").fill(token);
    await page.keyboard.press("Enter");
    await page.locator(".sidebar").waitFor();
    return page;
  }
}

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const menu = (page) => page.locator(".sidebar nav a").allTextContents();
export const visit = (scope, name) => scope.getByRole("link", { name }).first().click();
export const see = (scope, text) => scope.getByText(text).filter({ visible: true }).first().waitFor();

export const file = (name, content) => ({ name, mimeType: "text/plain", buffer: Buffer.from(content) });

export async function downloaded(page, click) {
  const [download] = await Promise.all([page.waitForEvent("download"), click()]);
  return fs.readFileSync(await download.path(), "utf8");
}

export const isOnScreen = (locator) =>
  locator.evaluate((element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return top >= 0 && bottom <= innerHeight;
  });

const AXE = fs.readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

/** A page must pass axe-core's checks of accessibility, and fit its screen. */
export async function inspect(page, name) {
  await page.waitForFunction(() => !document.querySelector(".waiting, main[aria-busy], .markdown:empty"));
  // In Firefox, Playwright adds a style for the picture, which breaks the console's policy.
  if (process.env.SCREENSHOTS && !isFirefox)
    await page.screenshot({ path: path.join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });
  await page.evaluate(AXE);
  const { violations } = await page.evaluate(() =>
    axe.run({ iframes: false, preload: false, runOnly: ["wcag2a", "wcag2aa"] }),
  );
  assert.deepEqual(
    violations.map(({ id, nodes }) => `${name}: ${id} at ${nodes[0].html}`),
    [],
  );
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
}

// The browser's half of console.py. Each time ends with the frame after the list is in the page.

import { chromium } from "playwright-core";

const [url, token] = process.argv.slice(2);
const ROUNDS = 15;
const longAgo = new Date(Date.now() - 29 * 86_400_000).toISOString().slice(0, 16);
const PAGES = [
  "skills",
  "skills?query=weather+chart",
  "audit",
  "audit?before=100",
  "audit?actor=token:user-1&outcome=failed",
  "audit?action=skill",
  "audit?target=skill-7",
  `audit?until=${longAgo}`,
  "audit?actor=token:user-1&action=run&outcome=timed_out",
];

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage({ baseURL: url });
await page.addInitScript(() => {
  window.drawn = () =>
    new Promise((resolve) => {
      const observer = new MutationObserver(() => {
        if (!document.querySelector("main:not([aria-busy]) :is(table, .empty)")) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
      });
      observer.observe(document, { childList: true, subtree: true });
    });
  window.loaded = window.drawn();
});
const { key } = await (await page.request.post("/console/sign-in", { data: { token } })).json();
await page.addInitScript((key) => localStorage.setItem("key", key), key);

async function byLoading(name) {
  await page.goto(`/console/${name}`);
  return page.evaluate(() => window.loaded);
}

async function byLink(name) {
  await page.goto("/console/import");
  await page.waitForSelector("h1");
  return page.evaluate(async (name) => {
    const link = Object.assign(document.body.appendChild(document.createElement("a")), { href: `/console/${name}` });
    const [began, drawn] = [performance.now(), window.drawn()];
    link.click();
    return (await drawn) - began;
  }, name);
}

for (const name of PAGES) {
  const figures = [];
  for (const open of [byLink, byLoading]) {
    const times = [];
    while (times.length < ROUNDS) times.push(await open(name));
    times.sort((one, other) => one - other);
    figures.push(`median ${times[ROUNDS >> 1].toFixed(0)} ms, slowest ${times.at(-1).toFixed(0)} ms`);
  }
  console.log(`${name}: by a link ${figures[0]}; by loading the page ${figures[1]}`);
}
await browser.close();

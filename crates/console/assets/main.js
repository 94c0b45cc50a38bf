// Finds the page for the address, and draws it.

import { may, me } from "./lib/api.js";
import { fill, h, latest } from "./lib/dom.js";
import { language, t } from "./lib/i18n.js";
import { go } from "./lib/navigation.js";
import { status } from "./lib/status.js";
import audit from "./pages/audit.js";
import cases from "./pages/cases/index.js";
import chat from "./pages/chat/index.js";
import importing from "./pages/import.js";
import overview from "./pages/overview.js";
import reports, { unreadNotice } from "./pages/reports.js";
import secrets from "./pages/secrets.js";
import servers from "./pages/servers.js";
import sessions from "./pages/sessions.js";
import sitesPage from "./pages/sites.js";
import skills from "./pages/skills.js";
import tokens from "./pages/tokens.js";
import welcome from "./pages/welcome.js";
import { sidebar } from "./parts/sidebar.js";
import { sites } from "./parts/sites.js";
import { heading, problem } from "./parts/widgets.js";

const isSignedIn = Boolean(me.signed_in);
/** @type {[string, string, Function, boolean][]} */
const all = [
  ["overview", t("Overview"), overview, may("read")],
  ["skills", t("Skills"), skills, may("read")],
  ["import", t("Import"), importing, may("upload")],
  ["chat", t("Chat"), chat, may("chat")],
  ["sites", t("Sites"), sitesPage, sites.length > 0],
  ["servers", t("Servers"), servers, may("run")],
  ["sessions", t("Sessions"), sessions, isSignedIn && may("run")],
  ["audit", t("Audit"), audit, may("administer")],
  ["tokens", t("Tokens"), tokens, may("administer")],
  ["secrets", t("Secrets"), secrets, may("upload")],
  ["reports", t("Reports"), reports, isSignedIn],
  ["cases", t("Cases"), cases, may("moderate")],
];
const pages = all.filter(([, , , isAllowed]) => isAllowed);

const main = h("main");
const side = sidebar(pages);
const nextSignal = latest(new AbortController().signal);

async function content(signal) {
  const [name, ...parts] = location.pathname.split("/").slice(2).filter(Boolean).map(decodeURIComponent);
  const wanted = name ?? pages[0]?.[0];
  side.mark(wanted);
  const page = pages.find(([known]) => known === wanted)?.[2];
  if (page) return page({ parts, query: Object.fromEntries(new URLSearchParams(location.search)), signal });
  if (!isSignedIn) return welcome();
  if (name !== "welcome") return heading(t("Not found"), t("There is no such page, or it is not for your role."));
  return location.replace("/");
}

async function draw(isFirst) {
  const signal = nextSignal();
  document.querySelector("dialog")?.close();
  main.ariaBusy = "true";
  const drawn = await content(signal).catch((error) => [heading(t("This page cannot be shown")), problem(error)]);
  if (signal.aborted) return;
  fill(main, unreadNotice(), drawn).ariaBusy = null;
  const title = main.querySelector("h1");
  document.title = title ? `${title.textContent} · skillpen` : "skillpen";
  const target = main.querySelector("[autofocus]") ?? (isFirst ? null : title);
  target?.focus({ preventScroll: true });
  main.querySelector(".sought")?.scrollIntoView({ block: "center" });
  main.querySelector(".tabs")?.scrollTo(main.querySelector(".tabs [aria-current]").offsetLeft - innerWidth / 2, 0);
}

function followLink(event) {
  const link = event.target.closest("a[href^='/console/']:not([target])");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  scrollTo(0, 0);
  go(link.href);
}

document.documentElement.lang = language;
const skip = h("button.skip", { onclick: () => main.querySelector("h1")?.focus() }, t("Skip to the content"));
fill(document.body, pages.length > 0 && [skip, side.element], main, status);
addEventListener("click", followLink);
// A key that is held down must not press a button, and then the next one that takes its place.
addEventListener("keydown", (event) => {
  const isPress = ["Enter", " "].includes(event.key) && document.activeElement.matches("button, a, dialog");
  if (event.repeat && (isPress || (event.key === "Enter" && document.activeElement.matches("input"))))
    event.preventDefault();
});
addEventListener("popstate", () => draw(false));
addEventListener("navigated", () => draw(false));

const wanted = isSignedIn && sessionStorage.getItem("wanted");
if (wanted) {
  sessionStorage.removeItem("wanted");
  history.replaceState(null, "", wanted);
}
draw(true);

// The server parses Markdown into pieces, and this builds them from a few kinds of element.

import { post, ticketed } from "../lib/api.js";
import { fill, h, pause } from "../lib/dom.js";
import { t } from "../lib/i18n.js";

/** Of JSON in one request. At three bytes to a character, that stays within the server's megabyte. */
const MOST = 300_000;
const PAUSE = 80;
const waiting = new Map();
let isFlushing = false;

/** `own.link` and `own.image` give the address of a relative path, or nothing. */
export function markdown(text, own = {}) {
  const element = h("div.markdown");
  redraw(element, text, own);
  return element;
}

/** Calls that come close together share one request, so this can follow a stream. */
export function redraw(element, text, own = {}) {
  const size = JSON.stringify(text).length;
  if (size > MOST) {
    waiting.delete(element);
    fill(element, h("p.plain", text));
    return;
  }
  waiting.set(element, { text, own, size });
  if (!isFlushing) flush();
}

async function flush() {
  isFlushing = true;
  await null;
  while (waiting.size) {
    const batch = [];
    let size = 0;
    for (const [element, job] of waiting) {
      size += job.size;
      if (size > MOST) break;
      batch.push({ element, ...job });
      waiting.delete(element);
    }
    const parsed = await post(
      "/console/api/markdown",
      batch.map(({ text }) => text),
    ).catch(() => null);
    for (const [place, { element, text, own }] of batch.entries()) {
      fill(element, parsed ? build(parsed[place], own) : h("p.plain", text));
    }
    await pause(PAUSE);
  }
  isFlushing = false;
}

function build(pieces, own) {
  const open = [{ kind: "", value: "", children: [] }];
  for (const piece of pieces) {
    if (Array.isArray(piece)) open.push({ kind: piece[0], value: piece[1], children: [] });
    else {
      const child = piece ?? element(open.pop(), open.at(-1), own);
      open.at(-1).children.push(child);
    }
  }
  return open[0].children;
}

function element({ kind, value, children }, parent, own) {
  switch (kind) {
    case "link":
      return anchor(value, children, own);
    case "image": {
      const src = isRelative(value) && own.image?.(plainPath(value));
      const alt = h("span", children).textContent;
      return src
        ? h("img", { src: ticketed(src), alt, loading: "lazy" })
        : anchor(value, t("[Image: {alt}]", { alt: alt || value }), own);
    }
    case "ol":
      return h("ol", { start: value }, children);
    case "head":
      return h("tr", children);
    case "td":
      return h(parent.kind === "head" ? "th" : "td", children);
    case "table":
    case "pre":
      return h(kind, { tabindex: 0 }, children);
    default:
      return h(kind, children);
  }
}

function anchor(address, children, own) {
  if (/^(https?:\/\/|mailto:)/i.test(address)) {
    return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  const href = isRelative(address) && own.link?.(plainPath(address));
  return href ? h("a", { href: ticketed(href) }, children) : h("span", children);
}

const isRelative = (address) => !/^([a-z][\w+.-]*:|\/\/|#|$)/i.test(address);

function plainPath(address) {
  const path = address.split(/[?#]/)[0].replace(/^(\.\/)+/, "");
  try {
    return decodeURIComponent(path);
  } catch {
    return path;
  }
}

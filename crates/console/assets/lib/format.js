import { h } from "./dom.js";
import { language } from "./i18n.js";

const numbers = new Intl.NumberFormat(language, { maximumFractionDigits: 1 });
const times = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short" });
const exactTimes = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "medium" });
const NONE = "–";

export const number = (value) => numbers.format(value);

export function size(bytes) {
  if (bytes == null) return NONE;
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${number(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export function duration(ms) {
  if (ms == null) return NONE;
  return ms < 1000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`;
}

export function time(stamp, isExact = false) {
  if (!stamp) return NONE;
  return h("time", { datetime: stamp, title: stamp }, (isExact ? exactTimes : times).format(new Date(stamp)));
}

export const digest = (id) => id.replace("sha256:", "").slice(0, 10);

/** The items of a list that a person typed, with commas or line breaks between them. */
export function items(text) {
  return text
    .split(/[,\n]/)
    .map((item) => item.trim())
    .filter(Boolean);
}

/** Without the codes that colour a terminal. */
export const uncoloured = (text) => text.replace(/\p{Cc}(?<![\t\n\r])\[[0-9;?]*[A-Za-z]/gu, "");

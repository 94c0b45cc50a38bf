import { t } from "./i18n.js";
import { showProgress } from "./status.js";

/** From this size on, an upload shows its progress. */
const LARGE = 300_000;

// The cookie reaches every port of this host, so it counts only with a key that this origin alone can read.
const KEY = "key";
export const keepKey = (key) => localStorage.setItem(KEY, key);
export const forgetKey = () => localStorage.removeItem(KEY);
const headersOf = (key) => ({ "skillpen-key": key ?? "" });
const signInOf = async (key) => (await fetch("/console/sign-in", { headers: headersOf(key) })).json();

// An OIDC sign-in ends at an address that has the key. Any link could have one, so it is tried first.
const offered = /^#key=(\w+)$/.exec(location.hash)?.[1];
if (offered) {
  history.replaceState(null, "", location.pathname);
  if ((await signInOf(offered)).signed_in) keepKey(offered);
}
const ownKey = localStorage.getItem(KEY);
export const keyHeader = headersOf(ownKey);

/** Who is signed in, and what they may do. */
export const me = await signInOf(ownKey);
export const may = (ability) => me.abilities?.includes(ability) ?? false;

export class Refusal extends Error {
  constructor({ message, hint = "", kind = "" }, body = {}) {
    super(message);
    this.hint = hint;
    this.kind = kind;
    this.body = body;
  }
}

/** A template whose values are each one part of a path. A list gives several. */
export function path(literals, ...values) {
  const part = (text) => {
    // A browser would take these for no part, or for a step up.
    if (/^\.{0,2}$/.test(text)) throw new Error(t("A name cannot be empty, or only dots"));
    return encodeURIComponent(text);
  };
  return String.raw(literals, ...values.map((value) => [value].flat().map(part).join("/")));
}

export function withQuery(address, values) {
  const query = new URLSearchParams(
    Object.entries(values).filter(([, value]) => value != null && value !== ""),
  ).toString();
  return query ? `${address}?${query}` : address;
}

/** The address for a link or an image, which cannot send the key. That of a page stays as it is. */
export const ticketed = (address) => (address.startsWith("/api/") ? (me.downloads ?? "") + address : address);

export const unreachable = () =>
  new Refusal({ message: t("The server cannot be reached"), hint: t("Check that it is running, and try again.") });

export function refusal(status, text) {
  if (status === 401 && me.signed_in) {
    sessionStorage.setItem("expired", "true");
    location.reload();
  }
  const answer = parsed(text);
  return new Refusal(answer?.error ?? { message: `HTTP ${status}` }, answer ?? {});
}

/** Gives the answer's text. A Blob is sent as it is, and any other body as JSON. */
export function request(method, address, body, signal) {
  const content = body instanceof Blob ? body : JSON.stringify(body);
  // Unlike fetch, this tells how far an upload has come.
  const exchange = new XMLHttpRequest();
  const abort = () => exchange.abort();
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    exchange.open(method, address);
    for (const [name, value] of Object.entries(keyHeader)) exchange.setRequestHeader(name, value);
    exchange.setRequestHeader("content-type", body instanceof Blob ? body.type : "application/json");
    if ((content instanceof Blob ? content.size : content?.length) > LARGE) showProgress(exchange);
    exchange.onload = () =>
      exchange.status < 300 ? resolve(exchange.responseText) : reject(refusal(exchange.status, exchange.responseText));
    exchange.onerror = () => reject(unreachable());
    exchange.onabort = () => reject(new DOMException("", "AbortError"));
    exchange.send(content);
  }).finally(() => signal?.removeEventListener("abort", abort));
}

export const send = (method, address, body = undefined, signal = undefined) =>
  request(method, address, body, signal).then(parsed);
export const get = (address, signal = undefined) => send("GET", address, undefined, signal);
export const post = (address, body = {}, signal = undefined) => send("POST", address, body, signal);

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

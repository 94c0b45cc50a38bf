import { t } from "./i18n.js";

/** Who is signed in, and what they may do. */
export const me = await (await fetch("/console/sign-in")).json();
export const may = (ability) => me.abilities?.includes(ability) ?? false;

export class Refusal extends Error {
  constructor({ message, hint, kind }, body = {}) {
    super(message);
    Object.assign(this, { hint, kind, body });
  }
}

/** A template whose values are each one part of a path. A list gives several. */
export function path(literals, ...values) {
  return String.raw(literals, ...values.map((value) => [value].flat().map(encodeURIComponent).join("/")));
}

export function withQuery(address, values) {
  const query = new URLSearchParams(
    Object.entries(values).filter(([, value]) => value != null && value !== ""),
  ).toString();
  return query ? `${address}?${query}` : address;
}

/** A Blob is sent as it is, and any other body as JSON. */
export async function send(method, address, body, signal) {
  const headers = {
    "skillpen-csrf": me.csrf ?? "",
    "content-type": body instanceof Blob ? body.type : "application/json",
  };
  const content = body instanceof Blob ? body : JSON.stringify(body);
  const response = await fetch(address, { method, headers, body: content, signal }).catch((error) => {
    throw signal?.aborted
      ? error
      : new Refusal({
          message: t("The server cannot be reached"),
          hint: t("Check that it is running, and try again."),
        });
  });
  const answer = response.status === 204 ? null : await response.json().catch(() => null);
  signal?.throwIfAborted();
  if (response.ok) return answer;
  if (response.status === 401 && me.csrf) location.reload();
  throw new Refusal(answer?.error ?? { message: `HTTP ${response.status}` }, answer ?? {});
}

export const get = (address, signal) => send("GET", address, undefined, signal);
export const post = (address, body = {}, signal = undefined) => send("POST", address, body, signal);

/** The browser reconnects by itself, from the last event. `handlers.lost` hears when it gives up. */
export function follow(address, { lost, ...handlers }, signal) {
  const source = new EventSource(address);
  for (const [name, handle] of Object.entries(handlers)) {
    source.addEventListener(name, (event) => handle(JSON.parse(event.data)));
  }
  source.onerror = () =>
    source.readyState === EventSource.CLOSED &&
    lost?.(new Refusal({ message: t("The connection was lost"), hint: t("Reload the page.") }));
  if (signal.aborted) source.close();
  signal.addEventListener("abort", () => source.close());
  return source;
}

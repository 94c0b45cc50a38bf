// Follows a stream of server-sent events. A browser has six connections to a host for all of its
// tabs, so only the tab that was used last keeps one open. The others look in from time to time.

import { keyHeader, refusal } from "./api.js";
import { pause } from "./dom.js";

const PAUSE = 1500;
/** A tab that only looks in leaves after this much silence, or this much time. */
const [QUIET, LOOK] = [150, 600];

const tabs = new BroadcastChannel("streams");
const yielding = new EventTarget();
let heldSince = 0;

function claim() {
  heldSince = Date.now();
  tabs.postMessage(heldSince);
}
tabs.onmessage = ({ data }) => {
  if (data < heldSince) return;
  heldSince = 0;
  yielding.dispatchEvent(new Event("yield"));
};
addEventListener("focus", claim);

/** Goes on from the last event after each break, until `signal` ends it. `lost` hears of a refusal. */
export async function follow(address, { handle, lost }, signal) {
  let last = "";
  claim();
  while (!signal.aborted) {
    try {
      if (heldSince || !document.hidden) {
        for await (const event of connection(address, last, signal)) {
          last = event.id ?? last;
          if (event.data && !signal.aborted) handle(event.event, JSON.parse(event.data));
        }
      }
    } catch (error) {
      return lost(error);
    }
    await pause(PAUSE);
  }
}

/** Ends in silence if the network fails or the server is busy. */
async function* connection(address, last, outer) {
  const leaving = new AbortController();
  const [signal, leave] = [AbortSignal.any([outer, leaving.signal]), () => leaving.abort()];
  const headers = last ? { ...keyHeader, "last-event-id": last } : keyHeader;
  const response = await fetch(address, { headers, signal }).catch(() => null);
  if (!response || response.status >= 500 || response.status === 429) return;
  if (!response.ok) throw refusal(response.status, await response.text());
  yielding.addEventListener("yield", leave, { signal });
  const [reader, began] = [response.body.pipeThrough(new TextDecoderStream()).getReader(), Date.now()];
  let rest = "";
  try {
    // An event that is longer than one look must still arrive.
    while (heldSince || rest || Date.now() - began < LOOK) {
      const timer = heldSince || rest ? undefined : setTimeout(leave, QUIET);
      const { value } = await reader.read().catch(() => ({ value: undefined }));
      clearTimeout(timer);
      if (value === undefined) return;
      const blocks = (rest + value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        yield Object.fromEntries(block.split("\n").map((line) => /^(\w*): ?(.*)$/s.exec(line)?.slice(1) ?? []));
      }
    }
  } finally {
    leave();
  }
}

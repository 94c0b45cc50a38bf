// The web apps that a session's sandboxes serve, each in a frame at an origin of its own.

import { get, may, me, path, post } from "../lib/api.js";
import { fill, h, pause } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { action } from "./actions.js";
import { card, show } from "./widgets.js";

/** An app may take a while to listen. Looking keeps a sandbox awake, so it does not go on for ever. */
const PAUSES = [0, 500, 1000, 1500, 2000, 3000, 4000, 8000, 15000, 25000];

export class Previews {
  element = h("div.stack");
  shown = new Map();
  round = 0;

  constructor(signal) {
    this.signal = signal;
  }

  /** Looks for a while, and ends an earlier search. */
  async look(session) {
    const round = ++this.round;
    for (const wait of me.signed_in && may("run") ? PAUSES : []) {
      await pause(wait);
      if (this.signal.aborted || round !== this.round) return;
      const found = await get(path`/console/api/sessions/${session}/previews`, this.signal).catch(() => ({
        previews: [],
      }));
      this.update(new Map(found.previews.map((preview) => [`${preview.port}-${preview.sandbox}`, preview])));
    }
  }

  // A frame that is moved loads anew, so those that stay are not touched.
  update(found) {
    for (const [key, element] of this.shown) {
      if (!found.has(key) && this.shown.delete(key)) element.remove();
    }
    for (const [key, preview] of found) {
      if (!this.shown.has(key)) this.shown.set(key, this.element.appendChild(frame(preview)));
    }
  }
}

function frame({ skill, sandbox, port }) {
  const [place, title] = [h("div"), t("{skill}, port {port}", { skill, port })];
  const entrance = async () => (await post("/console/api/tickets", { sandbox, port })).url;
  const rights = "allow-scripts allow-same-origin allow-forms allow-modals allow-downloads";
  const framed = async () => h("iframe", { title, sandbox: rights, src: await entrance() });
  show(place, framed());
  const buttons = h(
    "div.row",
    action(t("Reload"), async () => fill(place, await framed()), "small"),
    action(t("Open in a tab"), async () => open(await entrance(), "_blank", "noopener"), "small"),
  );
  return card(
    null,
    h("div.row.between", h("h2", t("Preview: {title}", { title })), buttons),
    h("small.muted", t("The skill draws this page. Type no password into it.")),
    place,
  );
}

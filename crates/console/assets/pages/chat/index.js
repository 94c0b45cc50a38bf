// The list of conversations, and the one that is open.

import { follow, get, path, post, send, withQuery } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { t } from "../../lib/i18n.js";
import { go, remember } from "../../lib/navigation.js";
import { action, confirmed } from "../../parts/actions.js";
import { Previews } from "../../parts/previews.js";
import { card, copyable, heading, problem, show } from "../../parts/widgets.js";
import { Choices } from "./choices.js";
import { Composer } from "./composer.js";
import { Transcript } from "./transcript.js";

const API = "/api/v1/conversations";

export default async function chat({ parts: [name], signal }) {
  const [offer, conversation] = await Promise.all([
    get("/api/v1/agents", signal),
    name && get(API + path`/${name}`, signal),
  ]);
  if (!offer.models.length && !conversation) {
    const advice = h("p", t("Start the server with a model, or add one to its settings."));
    return [
      heading(t("Chat")),
      card(t("No model is set up"), advice, copyable("ANTHROPIC_API_KEY=… skillpen serve --model MODEL")),
    ];
  }
  return new Chat(offer, conversation, signal).element;
}

class Chat {
  constructor(offer, conversation, signal) {
    Object.assign(this, { conversation, signal });
    this.title = h("h1.clipped", { tabindex: -1 });
    this.buttons = h("div.row");
    this.list = h("nav.index", { "aria-label": t("Conversations") });
    this.previews = new Previews(signal);
    this.choices = new Choices(offer, (change) => this.change(change), signal);
    this.composer = new Composer(
      {
        send: (message) => this.send(message),
        stop: () => post(`${this.api}/cancel`),
        name: () => this.conversation?.name ?? "",
      },
      signal,
    );
    this.transcript = new Transcript(this);
    const talk = h(
      "section.talk",
      h("header.row.between", this.title, this.buttons),
      this.transcript.element,
      this.previews.element,
      this.composer.element,
    );
    const listed = card(
      null,
      h("div.row.between", h("h2", t("Conversations")), h("a.button.small", { href: "/console/chat" }, t("New"))),
      this.list,
    );
    this.element = h("div.chat", talk, h("aside.stack", this.choices.element, listed));
    this.describe();
    if (conversation) this.listen();
  }

  get api() {
    return API + path`/${this.conversation.name}`;
  }

  /** The events are read from the first, so a reload loses nothing, even in the middle of a turn. */
  listen() {
    const known = this.conversation.last_event;
    const handle = (event) => {
      this.transcript.add(event);
      if (event.type !== "turn_started" && event.type !== "turn_ended") return;
      this.composer.setRunning(event.type === "turn_started");
      if (event.id > known) this.reread();
    };
    const handlers = Object.fromEntries(Transcript.EVENTS.map((type) => [type, handle]));
    follow(
      `${this.api}/events?follow=true`,
      { ...handlers, lost: (error) => this.transcript.element.append(problem(error)) },
      this.signal,
    );
    if (known) this.previews.look(this.conversation.session);
  }

  async open() {
    if (this.conversation) return;
    this.opening ??= post(API, {}, this.signal).finally(() => {
      this.opening = null;
    });
    const conversation = await this.opening;
    if (this.conversation) return;
    this.conversation = conversation;
    remember(path`/console/chat/${conversation.name}`);
    this.listen();
  }

  async send(message) {
    await this.choices.changes;
    await this.open();
    await post(`${this.api}/messages`, { ...message, wait: false });
  }

  async change(change) {
    await this.open();
    this.conversation = await send("PATCH", this.api, change);
    this.describe();
  }

  async reread() {
    this.conversation = await get(this.api, this.signal).catch(() => this.conversation);
    this.describe();
    this.previews.look(this.conversation.session);
  }

  describe() {
    const { conversation } = this;
    const remove = () => send("DELETE", this.api).then(() => go("/console/chat"));
    this.title.textContent = conversation?.title || t("New conversation");
    fill(
      this.buttons,
      conversation
        ? confirmed(t("Delete"), () => h("p", t("The conversation and its files are deleted.")), remove, "small")
        : null,
    );
    this.choices.update(conversation, conversation && this.api);
    show(this.list, this.entries());
  }

  async entries(cursor) {
    const { conversations, next_cursor } = await get(withQuery(API, { cursor, limit: 30 }), this.signal);
    const entry = ({ name, title }) =>
      h(
        "a.clipped",
        { href: path`/console/chat/${name}`, "aria-current": name === this.conversation?.name && "page" },
        title || name,
      );
    const more = action(t("Show more"), async () => more.replaceWith(...(await this.entries(next_cursor))), "small");
    return [...conversations.map(entry), ...(next_cursor ? [more] : [])];
  }
}

// The conversation that is open.

import { get, path, post, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { follow } from "../../lib/events.js";
import { t } from "../../lib/i18n.js";
import { go, remember } from "../../lib/navigation.js";
import { confirmed } from "../../parts/actions.js";
import { Previews } from "../../parts/previews.js";
import { siteBesideChat } from "../../parts/sites.js";
import { card, copyable, field, heading, problem } from "../../parts/widgets.js";
import { Choices } from "./choices.js";
import { Composer } from "./composer.js";
import { List } from "./list.js";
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
    this.conversation = conversation;
    this.signal = signal;
    this.title = h("h1.clipped", { tabindex: -1 });
    this.buttons = h("div.row");
    this.list = new List(signal);
    this.previews = new Previews(signal);
    this.choices = new Choices(offer, (change) => this.change(change), signal);
    this.composer = new Composer(
      {
        send: (message) => this.send(message),
        stop: () => post(`${this.api}/cancel`),
        name: conversation?.name ?? "",
        filesThere: () => this.files().then((files) => files.map((file) => file.path)),
      },
      signal,
    );
    this.transcript = new Transcript(this);
    const site = siteBesideChat(signal);
    const talk = h(
      "section.talk",
      h("header.row.between", this.title, h("div.row", site.chooser, this.buttons)),
      this.transcript.element,
      this.previews.element,
      this.composer.element,
    );
    this.element = h("div.chat", talk, site.place, h("aside.stack", this.choices.element, this.list.element));
    this.describe();
    if (conversation) this.listen();
  }

  get api() {
    return API + path`/${this.conversation.name}`;
  }

  /** The events are read from the first, so a reload loses nothing, even in the middle of a turn. */
  listen() {
    const known = this.conversation.last_event;
    const handle = (type, event) => {
      this.transcript.add(event);
      if (type === "turn_started" || type === "turn_ended") this.composer.setRunning(type === "turn_started");
      if (type.startsWith("turn_") && event.id > known) this.reread();
    };
    const lost = (error) => this.transcript.element.append(problem(error));
    follow(`${this.api}/events?follow=true`, { handle, lost }, this.signal);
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
    this.composer.moveTo(conversation.name);
    this.listen();
  }

  /** Its session is made by the first use. */
  async files() {
    if (!this.conversation) return [];
    const none = (error) => (error.kind === "NOT_FOUND" ? { files: [] } : Promise.reject(error));
    return (await get(path`/api/v1/sessions/${this.conversation.session}/files`).catch(none)).files;
  }

  async send(message) {
    await this.choices.changes;
    await this.open();
    await post(`${this.api}/messages`, { ...message, wait: false });
    this.transcript.showEnd();
    this.composer.text.focus({ preventScroll: true });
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
    const title = () => field(t("Title"), h("input", { name: "title", value: conversation.title, required: true }));
    fill(
      this.buttons,
      conversation && [
        conversation.last_event > 0 &&
          h("a.button.small", { href: path`/console/sessions/${conversation.session}` }, t("Files")),
        confirmed(t("Rename"), title, (values) => this.change(values), "small"),
        confirmed(t("Delete"), () => h("p", t("The conversation and its files are deleted.")), remove, "small"),
      ],
    );
    this.choices.update(conversation, conversation && this.api);
    this.list.draw(conversation?.name);
  }
}

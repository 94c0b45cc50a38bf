// Draws a conversation from its events.

import { get, path, post } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { action, form } from "../../parts/actions.js";
import { outputs } from "../../parts/files.js";
import { markdown, redraw } from "../../parts/markdown.js";
import { outcome, receipt } from "../../parts/receipt.js";
import { schemaFields } from "../../parts/schema-form.js";
import { badge, block, code, later, note, problem } from "../../parts/widgets.js";

/** The conversation's own part, or a subagent's. */
class Lane {
  calls = new Map();
  /** What the present step has said, which a retry makes void. */
  said = [];

  constructor(element) {
    this.element = element;
  }

  append(element) {
    this.reply = null;
    this.thinking = null;
    return this.element.appendChild(element);
  }
}

export class Transcript {
  static EVENTS = [
    "turn_started",
    "text",
    "thinking",
    "step",
    "retry",
    "tool_call",
    "tool_progress",
    "tool_result",
    "task_started",
    "question",
    "answered",
    "enabled",
    "dropped",
    "cache_broken",
    "compacted",
    "notice",
    "turn_ended",
  ];

  element = h("div.transcript", {
    role: "log",
    "data-empty": t("Tick the skills that the model may use, or name one with @."),
  });
  lanes = new Map([["", new Lane(this.element)]]);
  questions = new Map();

  constructor(chat) {
    this.chat = chat;
    let height = 0;
    const keepAtEnd = () => {
      const page = document.documentElement;
      if (scrollY + innerHeight >= height - 80 && this.element.isConnected) scrollTo(0, page.scrollHeight);
      height = page.scrollHeight;
    };
    const observer = new ResizeObserver(keepAtEnd);
    observer.observe(this.element);
    chat.signal.addEventListener("abort", () => observer.disconnect());
  }

  add(event) {
    this[event.type](event, this.lanes.get(event.task ?? "") ?? this.lanes.get(""));
  }

  file(name, turn) {
    return `${path`/api/v1/sessions/${this.chat.conversation.session}/files/${name.replace(/^\/workspace\//, "").split("/")}`}?turn=${turn}`;
  }

  turn_started({ text, files, turn }, lane) {
    this.turn = turn;
    lane.append(
      h(
        "div.mine",
        h("p.plain", text),
        files.length > 0 &&
          h(
            "div.row",
            files.map((name) => h("span.chip", name)),
          ),
      ),
    );
    this.element.ariaBusy = "true";
  }

  text({ text }, lane) {
    if (!lane.reply) {
      const element = lane.append(markdown(""));
      lane.reply = { element, text: "" };
      lane.said.push(element);
    }
    lane.reply.text += text;
    const { turn } = this;
    const own = (name) => !name.split("/").includes("..") && this.file(name, turn);
    redraw(lane.reply.element, lane.reply.text, { link: own, image: own });
  }

  thinking({ text }, lane) {
    if (!lane.thinking) {
      const words = h("p.plain.muted");
      lane.said.push(lane.append(folding(h("span.muted", t("Thinking")), words)));
      lane.thinking = words;
    }
    lane.thinking.append(text);
  }

  step(_, lane) {
    Object.assign(lane, { said: [], reply: null, thinking: null });
  }

  retry({ seconds, reason }, lane) {
    for (const element of lane.said.splice(0)) element.remove();
    lane.append(aside(t("Trying again in {seconds} s: {reason}", { seconds: number(seconds), reason })));
  }

  tool_call({ call, name, arguments: given }, lane) {
    const [state, body, values] = [h("span", outcome("running")), h("div.stack"), parsed(given)];
    const gist = Object.values(values ?? {})
      .filter((value) => typeof value === "string")
      .join(" · ");
    const title = h("span", code(name));
    body.append(block(values ? JSON.stringify(values, null, 2) : given));
    const element = lane.append(folding([title, h("span.muted.clipped.grow", gist.slice(0, 200)), state], body));
    lane.calls.set(call, { element, title, state, body });
  }

  tool_progress({ call, text }, lane) {
    lane.calls.get(call)?.body.append(aside(text));
  }

  tool_result({ call, is_error, text, execution_id }, lane) {
    const card = lane.calls.get(call);
    if (!card) return;
    lane.calls.delete(call);
    fill(card.state, outcome(is_error ? "failed" : "succeeded"));
    card.body.append(block(text));
    const addReceipt = () =>
      card.body.append(
        later(get(path`/api/v1/executions/${execution_id}`).then(({ isolation }) => isolation && receipt(isolation))),
      );
    if (execution_id && card.element.open) addReceipt();
    else if (execution_id) card.element.addEventListener("toggle", addReceipt, { once: true });
  }

  task_started({ call, subagent, task }) {
    const card = this.lanes.get("").calls.get(call);
    if (!card) return;
    fill(card.title, badge(t("Subagent: {name}", { name: subagent })));
    this.lanes.set(task, new Lane(card.body.appendChild(h("div.lane"))));
  }

  /** A subagent's card may be folded, so its questions are shown outside it. */
  question({ question, kind, server, message, schema, url }) {
    const answer = (body) => post(this.chat.api + path`/questions/${question}`, body);
    const { fields, values } = schemaFields(schema);
    const visit = /^https?:\/\//i.test(url) && h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, url);
    const reply = form(
      kind === "install" ? t("Approve and install") : t("Accept"),
      () => answer({ action: "accept", content: kind === "form" ? values() : undefined }),
      visit,
      fields,
    );
    reply.querySelector(".buttons").append(action(t("Decline"), () => answer({ action: "decline" })));
    const title = server ? t("The server {name} asks", { name: server }) : t("A script needs an install");
    this.lanes.get("").append(h("div.card.question", h("h2", title), h("p.plain", message), reply));
    this.questions.set(question, reply);
  }

  answered({ question, action }) {
    this.questions
      .get(question)
      ?.replaceWith(h("div.row", action === "accept" ? badge(t("accepted"), "good") : badge(t("not accepted"))));
    this.questions.delete(question);
  }

  enabled({ name }, lane) {
    if (this.turn > 1) lane.append(aside(t("{name} is enabled", { name })));
  }

  dropped({ name }, lane) {
    lane.append(aside(t("{name} is no longer enabled", { name })));
  }

  cache_broken({ text }, lane) {
    lane.append(aside(text));
  }

  compacted({ tokens_before, tokens_after }, lane) {
    lane.append(
      aside(
        t("The history was summarised, from {before} to {after} tokens", {
          before: number(tokens_before),
          after: number(tokens_after),
        }),
      ),
    );
  }

  notice({ text }, lane) {
    lane.append(note("warn", text));
  }

  turn_ended({ status, stop_reason, error, usage, files, turn }, lane) {
    for (const question of this.questions.keys()) this.answered({ question });
    for (const { calls } of this.lanes.values()) {
      for (const card of calls.values()) fill(card.state, outcome("cancelled"));
      calls.clear();
    }
    const counts = {
      input: number(usage.input_tokens),
      cached: number(usage.cache_read_tokens),
      output: number(usage.output_tokens),
    };
    const endings = {
      cancelled: t("The turn was cancelled."),
      interrupted: t("The turn was interrupted."),
      stopped: t("The turn was stopped: {reason}", { reason: stop_reason }),
    };
    const ending = error ? problem(error) : endings[status] && note("warn", endings[status]);
    lane.append(
      h(
        "div.stack",
        ending,
        outputs(files, (name) => this.file(name, turn)),
        usage.input_tokens + usage.output_tokens > 0 &&
          aside(t("Tokens: {input} in, {cached} of them cached, {output} out", counts)),
      ),
    );
    lane.said = [];
    this.element.ariaBusy = null;
  }
}

const aside = (text) => h("small.muted.plain", text);
const folding = (summary, body) => h("details.folding", h("summary", summary), body);

function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return null;
  }
}

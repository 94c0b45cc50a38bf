import { get, path, post, send, ticketed, withQuery } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number, size, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { go, refresh } from "../lib/navigation.js";
import { announce } from "../lib/status.js";
import { action, ask, confirmed } from "../parts/actions.js";
import { chooser, viewer, withFreeName } from "../parts/files.js";
import { Previews } from "../parts/previews.js";
import { badge, card, empty, heading, link, problem, table, tick } from "../parts/widgets.js";

const MOST_ROWS = 500;

export default async function sessions({ parts: [name], signal }) {
  if (name) return details(name, signal);
  const { sessions } = await get("/api/v1/sessions", signal);
  sessions.sort((one, other) => Date.parse(other.used_at) - Date.parse(one.used_at));
  const row = (session) => [
    link(path`/console/sessions/${session.name}`, h("strong", session.name)),
    h("span.row", sandboxes(session)),
    size(session.bytes),
    time(session.used_at),
  ];
  return [
    heading(t("Sessions"), t("Your workspaces, whose files stay between runs.")),
    sessions.length
      ? h("div.card.flush", table([t("Session"), t("Sandboxes"), t("Size"), t("Used")], sessions.map(row)))
      : card(null, empty(t("You have no session yet. A chat or a run makes one."))),
  ];
}

function sandboxes(session) {
  const states = { running: t("running"), idle: t("idle"), frozen: t("frozen") };
  return session.sandboxes.map(({ skill, state }) =>
    badge(`${skill}: ${states[state]}`, state === "running" ? "good" : ""),
  );
}

async function details(name, signal) {
  const api = path`/api/v1/sessions/${name}`;
  const { conversations } = await get(withQuery("/api/v1/conversations", { session: name }), signal);
  const back = conversations.map((it) =>
    link(path`/console/chat/${it.name}`, t("Conversation: {title}", { title: it.title || it.name })),
  );
  const unused = (error) =>
    error.kind === "NOT_FOUND" && back.length ? [{ sandboxes: [], bytes: 0 }, { files: [] }] : Promise.reject(error);
  const [session, { files }] = await Promise.all([get(api, signal), get(`${api}/files`, signal)]).catch(unused);
  const [previews, failure] = [new Previews(signal), h("div.stack")];
  const addressOf = (file) => api + path`/files/${file.split("/")}`;
  const store = async (chosen) => {
    for (const file of chosen) await send("PUT", addressOf(file.name), file);
    announce(t("Uploaded: {files}", { files: chosen.map((file) => file.name).join(", ") }));
    refresh();
  };
  const upload = async (chosen) => {
    // A run may have written files since the page was drawn.
    const now = await get(`${api}/files`, signal).catch(() => ({ files }));
    const taken = now.files.map((file) => file.path);
    const clashes = chosen.map((file) => file.name).filter((name) => taken.includes(name));
    if (!clashes.length) return store(chosen).catch((error) => fill(failure, problem(error)));
    const beside = (all, file) => [...all, withFreeName(file, [...taken, ...all.map((it) => it.name)])];
    const choice = [
      h("p", t("The session has {files} already. The new files get other names.", { files: clashes.join(", ") })),
      tick(t("Replace the old ones instead"), { name: "replace" }),
    ];
    ask(t("Upload"), choice, ({ replace }) => store(replace ? chosen : chosen.reduce(beside, [])));
  };
  const remove = () => send("DELETE", api).then(() => go("/console/sessions"));
  if (session.sandboxes.length) previews.look(name);
  const buttons = [
    chooser(t("Add files"), { multiple: true }, upload),
    session.sandboxes.length > 0 && action(t("Stop its processes"), () => post(`${api}/stop`).then(refresh)),
    confirmed(t("Delete"), () => h("p", t("Its processes end, and its files are deleted.")), remove, "danger"),
  ];
  return [
    heading(name, size(session.bytes), buttons),
    h("div.row", back, sandboxes(session)),
    failure,
    previews.element,
    listing(
      files.filter((file) => file.kind !== "folder"),
      addressOf,
    ),
  ];
}

function listing(files, addressOf) {
  if (!files.length) return card(null, empty(t("It has no file.")));
  const row = (file) => [
    file.kind === "file" ? h("a", { href: ticketed(addressOf(file.path)), download: "" }, file.path) : file.path,
    size(file.size),
    time(file.modified_at),
    h(
      "span.row.end",
      file.kind === "file" && viewer(file.path, addressOf),
      confirmed(
        t("Delete"),
        () => h("p", file.path),
        () => send("DELETE", addressOf(file.path)).then(refresh),
        "small",
      ),
    ),
  ];
  const [place, count] = [h("div.card.flush"), h("small.muted")];
  const draw = (part) => {
    const found = files.filter((file) => file.path.toLowerCase().includes(part.trim().toLowerCase().normalize()));
    fill(place, table([t("File"), t("Size"), t("Changed"), ""], found.slice(0, MOST_ROWS).map(row)));
    fill(count, t("{shown} of {all}", { shown: number(Math.min(found.length, MOST_ROWS)), all: number(files.length) }));
  };
  draw("");
  return [
    files.length > 20 &&
      h("input", {
        type: "search",
        placeholder: t("Search files"),
        "aria-label": t("Search files"),
        oninput: ({ target }) => draw(target.value),
      }),
    place,
    count,
  ];
}

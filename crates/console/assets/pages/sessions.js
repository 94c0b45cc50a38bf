import { get, path, post, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number, size, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { go, refresh } from "../lib/navigation.js";
import { action, confirmed } from "../parts/actions.js";
import { chooser } from "../parts/files.js";
import { Previews } from "../parts/previews.js";
import { badge, card, empty, heading, link, problem, table } from "../parts/widgets.js";

const MOST_ROWS = 500;

export default async function sessions({ parts: [name], signal }) {
  if (name) return details(name, signal);
  const { sessions } = await get("/api/v1/sessions", signal);
  sessions.sort((one, other) => new Date(other.used_at) - new Date(one.used_at));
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
  const [session, { files }] = await Promise.all([get(api, signal), get(`${api}/files`, signal)]);
  const [previews, failure] = [new Previews(signal), h("div.stack")];
  const addressOf = (file) => api + path`/files/${file.split("/")}`;
  const upload = (chosen) =>
    Promise.all(chosen.map((file) => send("PUT", addressOf(file.name), file))).then(refresh, (error) =>
      fill(failure, problem(error)),
    );
  const remove = () => send("DELETE", api).then(() => go("/console/sessions"));
  if (session.sandboxes.length) previews.look(name);
  const buttons = [
    chooser(t("Add files"), { multiple: true }, upload),
    session.sandboxes.length > 0 && action(t("Stop its processes"), () => post(`${api}/stop`).then(refresh)),
    confirmed(t("Delete"), () => h("p", t("Its processes end, and its files are deleted.")), remove, "danger"),
  ];
  return [
    heading(name, size(session.bytes), buttons),
    h("div.row", sandboxes(session)),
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
    file.kind === "file" ? h("a", { href: addressOf(file.path), download: "" }, file.path) : file.path,
    size(file.size),
    time(file.modified_at),
    h(
      "span.row.end",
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

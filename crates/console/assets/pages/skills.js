import { get, may, path, withQuery } from "../lib/api.js";
import { debounced, fill, h, latest } from "../lib/dom.js";
import { number, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { remember } from "../lib/navigation.js";
import { action } from "../parts/actions.js";
import { empty, heading, link, show, table, tick } from "../parts/widgets.js";
import skill, { marks } from "./skill/index.js";

const PAGE = 50;

export default async function skills(context) {
  if (context.parts.length) return skill(context);
  const { query, signal } = context;
  const [results, nextSignal] = [h("div.stack", { "aria-live": "polite" }), latest(signal)];
  const search = () => {
    const wanted = { query: words.value.trim(), all: all.control.checked || null };
    remember(withQuery("/console/skills", wanted));
    return show(results, listing(wanted, nextSignal()));
  };
  const words = h("input.grow", {
    type: "search",
    value: query.query,
    placeholder: t("Search skills"),
    "aria-label": t("Search skills"),
    oninput: debounced(() => signal.aborted || search(), 120),
  });
  const all = tick(may("administer") ? t("Everyone's, archived and blocked too") : t("Archived and blocked too"), {
    checked: query.all === "true",
    onchange: search,
  });
  await search();
  return [
    heading(t("Skills"), null, may("upload") && h("a.button.primary", { href: "/console/import" }, t("Import"))),
    h("div.row", words, all),
    results,
  ];
}

async function listing(wanted, signal) {
  const page = (cursor) => get(withQuery("/api/v1/skills", { ...wanted, cursor, limit: PAGE }), signal);
  const tableOf = ({ skills }) => table([t("Skill"), t("Scope"), t("Updated")], skills.map(row));
  let last = await page();
  if (!last.total) return empty(t("No skill matches."));
  const [list, foot] = [tableOf(last), h("div.row.between")];
  const more = action(t("Show more"), async () => {
    last = await page(last.next_cursor);
    list.tBodies[0].append(...tableOf(last).tBodies[0].rows);
    count();
  });
  const count = () =>
    fill(
      foot,
      h("small.muted", t("{shown} of {all}", { shown: number(list.tBodies[0].rows.length), all: number(last.total) })),
      last.next_cursor && more,
    );
  count();
  return [h("div.card.flush", list), foot];
}

function row(skill) {
  const title = link(
    path`/console/skills/${skill.skill_id}`,
    h("strong", skill.name === skill.skill_id ? skill.declared_name : skill.name),
  );
  return [[title, h("p.muted.clamped", skill.description)], h("span.row", marks(skill)), time(skill.updated_at)];
}

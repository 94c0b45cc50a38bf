import { get, path, ticketed, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { size } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { isImage } from "../../parts/files.js";
import { markdown } from "../../parts/markdown.js";
import { severity } from "../../parts/review.js";
import { card, empty, facts, sentence } from "../../parts/widgets.js";

/** Lines around the one that is sought. More would make the page slow. */
const MOST_LINES = 5000;

const download = ({ api, revision }, file) => withQuery(ticketed(api) + path`/files/${file.split("/")}`, { revision });

export function textOf({ skill, revision, signal }, file) {
  return get(withQuery(path`/console/api/skills/${skill.skill_id}/text`, { path: file, revision }), signal);
}

export async function instructions(view) {
  const { skill, lineOf } = view;
  const { body } = await textOf(view, "SKILL.md");
  const own = (addressOf) => (file) => skill.files.some((known) => known.path === file) && addressOf(file);
  const header = Object.entries(skill.frontmatter).filter(([key]) => key !== "name" && key !== "description");
  return card(
    null,
    header.length > 0 &&
      facts(...header.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)])),
    body?.trim()
      ? markdown(body, { link: own(lineOf), image: own((file) => download(view, file)) })
      : empty(t("There is no text to show.")),
  );
}

export async function files(view) {
  const { skill, lineOf, query } = view;
  const file =
    skill.files.find((known) => known.path === query.path) ??
    skill.files.find((known) => known.kind === "instructions");
  const { text } = await textOf(view, file.path);
  const entry = (known) => h("a", { href: lineOf(known.path), "aria-current": known === file && "page" }, known.path);
  const found = skill.findings.filter((finding) => finding.file === file.path);
  return h(
    "div.split",
    h("nav.card.index", { "aria-label": t("Files") }, skill.files.map(entry)),
    card(
      null,
      h(
        "div.row.between",
        h("h2", file.path),
        h(
          "a.button.small",
          { href: download(view, file.path), download: "" },
          t("Download"),
          h("small.muted", size(file.size)),
        ),
      ),
      isImage(file.path) && h("div.gallery", h("img", { src: download(view, file.path), alt: file.path })),
      text != null
        ? source(text, found, Number(query.line))
        : !isImage(file.path) && empty(t("There is no text to show.")),
    ),
  );
}

function source(text, found, sought) {
  const lines = text.replace(/\r?\n$/, "").split(/\r?\n/);
  const first = Math.max(0, Math.min((sought || 0) - MOST_LINES / 2, lines.length - MOST_LINES));
  const byLine = Map.groupBy(found, (finding) => finding.line ?? 1);
  const row = (line, place) => {
    const number = first + place + 1;
    const remarks = byLine
      .get(number)
      ?.map((finding) =>
        h(
          "div.remark",
          severity(finding.severity),
          " ",
          sentence(finding.message),
          h("p.muted", sentence(finding.fix)),
        ),
      );
    return [
      h(`div.line.${number === sought ? "sought" : ""}`, { "data-number": number }, h("span", revealed(line))),
      remarks,
    ];
  };
  return [
    h("div.source", lines.slice(first, first + MOST_LINES).map(row)),
    lines.length > MOST_LINES &&
      h(
        "small.muted",
        t("{shown} of {all} lines. The download has the rest.", { shown: MOST_LINES, all: lines.length }),
      ),
  ];
}

/** A reviewer must see the characters that hide or reorder text. */
function revealed(line) {
  const name = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase()}`;
  return line.split(/(\p{Cf}|[^\P{Cc}\t])/u).map((part, place) => (place % 2 ? h("mark", name(part)) : part));
}

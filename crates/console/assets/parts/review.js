// What a person reads before trusting something: findings, install plans and differences.

import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { badge, code, link, sentence, table } from "./widgets.js";

export function severity(name) {
  return badge(...{ error: [t("error"), "bad"], warning: [t("warning"), "warn"], note: [t("note")] }[name]);
}

export function readiness(name) {
  return badge(
    ...{
      ready: [t("ready"), "good"],
      installable: [t("needs an install"), "warn"],
      unsupported: [t("cannot run here"), "bad"],
    }[name],
  );
}

/** `addressOf` makes a link of it. */
export function place({ file, line }, addressOf) {
  const text = code(line ? `${file}:${line}` : file);
  return addressOf && file ? link(addressOf(file, line), text) : file ? text : null;
}

export function findings(found, addressOf) {
  const item = (finding) =>
    h(
      "li",
      h("div.row", severity(finding.severity), place(finding, addressOf), h("small.muted", finding.rule)),
      h("p", sentence(finding.message)),
      h("p.muted", sentence(finding.fix)),
    );
  return h("ul.rows", found.map(item));
}

export function plan(planned, addressOf) {
  const row = ({ spec, name, source, guess, url, optional, evidence }) => [
    h(
      "span.row",
      code(spec || name),
      guess && badge(t("guessed name"), "bad"),
      url && badge(t("from a URL"), "bad"),
      optional && badge(t("optional")),
    ),
    source,
    evidence && [place(evidence, addressOf), " ", h("span.muted", evidence.reason)],
  ];
  return table([t("Package"), t("From"), t("Why")], planned.map(row));
}

export function difference(unified) {
  const lines = unified
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .trimEnd()
    .split("\n");
  const kinds = { "+": "ins", "-": "del", "@": "span.muted" };
  return h(
    "pre.difference",
    { tabindex: 0 },
    lines.map((line) => h(kinds[line[0]] ?? "span", `${line}\n`)),
  );
}

import { get, ticketed, withQuery } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { digest, number, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { go } from "../lib/navigation.js";
import { action, form } from "../parts/actions.js";
import { outcome } from "../parts/receipt.js";
import { block, card, code, empty, field, heading, link, note, select, table } from "../parts/widgets.js";

const PAGE = 50;
const OUTCOMES = ["succeeded", "failed", "refused", "timed_out", "resource_exhausted", "cancelled", "running"];

export default async function audit({ query, signal }) {
  const { actor, action: deed, target, outcome: ending, since, until, before } = query;
  const chosen = { actor, action: deed, target, outcome: ending, since, until };
  const instant = (local) => local && (new Date(local).toJSON() ?? local);
  const filter = { ...chosen, since: instant(since), until: instant(until), before };
  const unusable = (error) =>
    error.kind === "INVALID_REQUEST" ? { records: [], isUnusable: true } : Promise.reject(error);
  const { records, isUnusable } = await get(withQuery("/api/v1/audit", { ...filter, limit: PAGE + 1 }), signal).catch(
    unusable,
  );
  const page = (before = undefined) => withQuery("/console/audit", { ...chosen, before });
  const verdict = h("div.stack", { role: "status" });
  const verify = async () => {
    const { intact, records, head, problem } = await get("/api/v1/audit/verify", signal);
    fill(
      verdict,
      intact
        ? note("good", t("The chain is intact. Records: {count}", { count: number(records) }), " ", code(digest(head)))
        : note("bad", problem),
    );
  };
  const exporting = h(
    "a.button",
    {
      href: withQuery(ticketed("/api/v1/audit"), {
        ...filter,
        before: null,
        limit: Number.MAX_SAFE_INTEGER,
        format: "csv",
      }),
      download: "",
    },
    t("Export CSV"),
  );
  return [
    heading(
      t("Audit"),
      t("Who did what. An export holds every record that the filter matches."),
      action(t("Verify"), verify),
      exporting,
    ),
    verdict,
    card(null, filters(chosen)),
    records.length
      ? h(
          "div.card.flush",
          table([t("Time"), t("Actor"), t("Action"), t("Target"), t("Outcome")], records.slice(0, PAGE).map(row)),
        )
      : isUnusable
        ? note("bad", t("This filter cannot be used. Check its dates, and press Filter again."))
        : card(null, empty(t("No record matches. Names must be given in full."))),
    h(
      "div.row.end",
      before && h("a.button", { href: page() }, t("Newest")),
      records.length > PAGE && h("a.button", { href: page(records[PAGE - 1].sequence) }, t("Older")),
    ),
  ];
}

function filters(chosen) {
  const input = (name, more = {}) => h("input", { name, value: chosen[name], ...more });
  const apply = (values) =>
    go(
      withQuery(
        "/console/audit",
        Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()])),
      ),
    );
  const outcomes = [["", t("any")], ...OUTCOMES.map((name) => [name, outcome(name).textContent])];
  const fields = [
    field(t("Actor"), input("actor", { placeholder: "admin" })),
    field(t("Action"), input("action", { placeholder: "skill.add" })),
    field(t("Target"), input("target")),
    field(t("Outcome"), select({ name: "outcome", value: chosen.outcome }, outcomes)),
    field(t("Since"), input("since", { type: "datetime-local" })),
    field(t("Until"), input("until", { type: "datetime-local" })),
  ];
  return form(t("Filter"), apply, h("div.columns", fields));
}

function row({ sequence, at, actor, action, target, outcome: ending, details }) {
  const only = (name, value) => link(withQuery("/console/audit", { [name]: value }), value);
  return [
    time(at, true),
    only("actor", actor),
    only("action", action),
    h("details", h("summary", target || `#${sequence}`), block(JSON.stringify({ sequence, ...details }, null, 2))),
    outcome(ending),
  ];
}

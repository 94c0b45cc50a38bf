// The moderators' list of cases, and one case with its evidence.

import { get, path, post, ticketed, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { digest, time } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { refresh } from "../../lib/navigation.js";
import { announce } from "../../lib/status.js";
import { action } from "../../parts/actions.js";
import { caseState, everyPage, outcomes, sanction, written } from "../../parts/moderation.js";
import { findings } from "../../parts/review.js";
import { badge, card, code, empty, facts, heading, link, note, table } from "../../parts/widgets.js";
import { decisionForm, forwardButton, rulingForm } from "./forms.js";

const API = "/api/v1/cases";

export default async function cases({ parts: [id], signal }) {
  if (id) return casePage(await get(API + path`/${id}`, signal));
  const all = await everyPage(API, "cases", signal);
  return [
    heading(t("Cases"), t("Those that wait come first, the most reported at the top.")),
    all.length ? h("div.card.flush", list(all)) : card(null, empty(t("Nothing has been reported."))),
  ];
}

const titleOf = ({ skill, owner }) => skill?.name ?? owner;
const stateOf = ({ state, awaits }) => [caseState(state), awaits === "ruling" && badge(t("appealed"), "warn")];

function list(all) {
  const row = (item) => [
    link(path`/console/cases/${item.id}`, titleOf(item)),
    item.owner,
    item.priority,
    time(item.opened_at),
    h("span.row", stateOf(item), item.decision && sanction(item.ruling ?? item.decision)),
  ];
  return table([t("Reported"), t("Owner"), t("Reporters"), t("When"), t("State")], all.map(row));
}

function casePage(item) {
  const { skill, decision, appeal, ruling, history } = item;
  const api = API + path`/${item.id}`;
  const review = async () => {
    await post(`${api}/review`);
    if (item.has_model) await post(`${api}/advice`).catch((error) => announce(error.message));
    refresh();
  };
  const buttons = [
    item.state === "pending" && action(t("Start the review"), review),
    skill && item.peers.length > 0 && forwardButton(item, api),
  ];
  return [
    heading(titleOf(item), undefined, buttons),
    h("div.row", stateOf(item)),
    item.for_warnings && note("warn", t("This user has had three warnings within a year.")),
    card(t("Reports"), reportsIn(item, api)),
    skill && evidence(item),
    card(
      t("The owner's history"),
      facts([t("Owner"), item.owner], [t("Warnings within a year"), item.warnings]),
      history.length > 0 && list(history),
    ),
    decision ? step(t("Decision"), decision) : card(t("Decision"), decisionForm(item, api)),
    appeal && card(t("Appeal"), time(appeal.at), written(appeal.reason), !ruling && rulingForm(item, api)),
    ruling && step(t("Ruling: {outcome}", { outcome: outcomes()[ruling.outcome] }), ruling),
  ];
}

function reportsIn({ reports }, api) {
  const download = (revision) =>
    h(
      "a",
      { href: ticketed(withQuery(`${api}/export`, { revision })), download: "" },
      t("Download"),
      " ",
      digest(revision),
    );
  const row = ({ reporter, reason, revision_id, created_at }) =>
    h(
      "li",
      h("div.row", h("strong", reporter), time(created_at), revision_id && download(revision_id)),
      written(reason),
    );
  return reports.length ? h("ul.rows", reports.map(row)) : empty(t("Nothing has been reported."));
}

function evidence({ findings: found, refused_hosts }) {
  return [
    card(t("Findings"), found.length ? findings(found, undefined) : empty(t("Nothing was found."))),
    refused_hosts.length > 0 && card(t("Hosts that it was refused"), h("div.row", refused_hosts.map(code))),
  ];
}

function step(title, made) {
  const clauses = made.clauses?.length > 0 && [t("Clauses"), made.clauses.join(", ")];
  const summary = facts(
    [t("Action"), sanction(made)],
    clauses,
    [t("Moderator"), made.moderator],
    [t("When"), time(made.at)],
  );
  return card(title, summary, written(made.reason));
}

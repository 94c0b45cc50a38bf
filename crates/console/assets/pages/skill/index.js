// One skill: its heading, and the tab that the address names.

import { get, may, me, path, post, send, ticketed, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { t } from "../../lib/i18n.js";
import { go, refresh } from "../../lib/navigation.js";
import { action, confirmed } from "../../parts/actions.js";
import { reportButton } from "../../parts/moderation.js";
import { findings } from "../../parts/review.js";
import { badge, card, empty, heading, note, tabs } from "../../parts/widgets.js";
import access from "./access.js";
import { files, instructions } from "./files.js";
import revisions from "./revisions.js";
import scripts from "./scripts.js";
import trying from "./try.js";

export function marks({ scope, owner, published, archived, blocked, hidden }) {
  const scopes = {
    builtin: t("built in"),
    folder: t("folder"),
    global: t("global"),
    team: t("team"),
    personal: t("personal"),
  };
  const whose = owner && owner !== me.id ? `: ${owner}` : "";
  return [
    badge(scopes[scope] + whose),
    !published && badge(t("draft"), "warn"),
    archived && badge(t("archived"), "warn"),
    blocked && badge(t("blocked"), "bad"),
    hidden && badge(t("hidden"), "bad"),
  ];
}

export default async function skillPage({ parts: [name, tab = ""], query, signal }) {
  const { revision } = query;
  const skill = await get(withQuery(path`/api/v1/skills/${name}`, { revision }), signal);
  const api = path`/api/v1/skills/${skill.skill_id}`;
  const page = (tab, more = {}) => withQuery(path`/console/skills/${skill.skill_id}/` + tab, { revision, ...more });
  const isOwner = skill.grant != null && may("upload");
  const view = {
    skill,
    api,
    page,
    revision,
    isOwner,
    query,
    signal,
    lineOf: (file, line) => page("files", { path: file, line }),
  };
  const found = () =>
    card(null, skill.findings.length ? findings(skill.findings, view.lineOf) : empty(t("Nothing was found.")));
  const counted = (label, count) => [label, count > 0 && h("small.count", count)];
  const all = [
    ["", t("Instructions"), instructions],
    ["files", counted(t("Files"), skill.files.length), files],
    ["findings", counted(t("Findings"), skill.findings.length), found],
    [
      "scripts",
      counted(t("Readiness"), skill.scripts.filter((script) => script.readiness !== "ready").length),
      scripts,
    ],
    ["access", t("Access"), access],
    skill.revisions.length > 0 && ["revisions", counted(t("Revisions"), skill.revisions.length), revisions],
    may("run") && skill.scripts.length > 0 && ["try", t("Try a script"), trying],
  ].filter(Boolean);
  const current = all.find(([known]) => known === tab) ?? all[0];
  return [
    heading(skill.name === skill.skill_id ? skill.declared_name : skill.name, skill.description, buttons(view)),
    h("div.row", marks(skill)),
    revision &&
      note(
        "warn",
        t("You are looking at revision {revision}.", { revision }),
        " ",
        h("a", { href: page(tab, { revision: null }) }, t("Show the current one")),
      ),
    tabs(all.map((entry) => [page(entry[0]), entry[1], entry === current])),
    await current[2](view),
  ];
}

function buttons({ skill, api, page, revision, isOwner }) {
  const update = async () => {
    await post(`${api}/update?publish=false`);
    go(page("revisions"));
  };
  const remove = (address) => async () => {
    await send("DELETE", address);
    go("/console/skills");
  };
  const author = skill.revisions.find((it) => it.revision_id === skill.revision_id)?.created_by;
  const mayReport = me.signed_in && ["global", "team"].includes(skill.scope) && author !== me.id;
  const restore = () => post(`${api}/unarchive`).then(refresh);
  return [
    h("a.button", { href: ticketed(withQuery(`${api}/export`, { revision })), download: "" }, t("Download")),
    mayReport && reportButton(t("Report"), { skill: `${skill.skill_id}@${revision ?? skill.revision_id}` }),
    isOwner && skill.has_source && action(t("Fetch an update"), update),
    isOwner &&
      !skill.archived &&
      confirmed(
        t("Archive"),
        () => [
          h("strong", skill.declared_name),
          h("p", t("It can no longer be run. Its revisions stay, and you can bring it back.")),
        ],
        remove(api),
      ),
    isOwner &&
      skill.archived && [
        action(t("Bring back"), restore),
        confirmed(
          t("Delete"),
          () => [h("strong", skill.declared_name), h("p", t("All of its revisions are deleted for good."))],
          remove(`${api}?purge=true`),
          "danger",
        ),
      ],
  ];
}

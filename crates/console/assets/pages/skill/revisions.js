import { get, may, post, send, withQuery } from "../../lib/api.js";
import { h, latest } from "../../lib/dom.js";
import { digest, time } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { refresh } from "../../lib/navigation.js";
import { action, confirmed } from "../../parts/actions.js";
import { difference } from "../../parts/review.js";
import { badge, card, code, empty, field, link, select, show, table } from "../../parts/widgets.js";

export default function revisions(view) {
  const { skill, api, isOwner } = view;
  const canRollBack = isOwner && skill.revisions.length > 1 && skill.published;
  const rollBack = confirmed(
    t("Roll back"),
    () => h("p", t("The revision that was published before this one runs again.")),
    () => post(`${api}/rollback`).then(refresh),
  );
  return [
    h(
      "div.card.flush",
      table(
        [t("Revision"), t("State"), t("Added by"), t("Added"), ""],
        skill.revisions.map((revision) => row(view, revision)),
      ),
    ),
    canRollBack && h("div.row", rollBack),
    skill.revisions.length > 1 && comparison(view),
  ];
}

function row({ api, page, isOwner }, { revision_id: revision, number, published, blocked, created_by, created_at }) {
  const reason = () => [
    h("p", t("Its runs stop at once, under any name and for everyone.")),
    field(t("Reason"), h("input", { name: "reason", required: true })),
  ];
  const block = confirmed(
    t("Block"),
    reason,
    ({ reason }) => post(`${api}/block`, { reason, revision }).then(refresh),
    "small.danger",
  );
  const unblock = action(
    t("Lift the block"),
    () => send("DELETE", withQuery(`${api}/block`, { revision })).then(refresh),
    "small",
  );
  const publish = action(t("Publish"), () => post(`${api}/publish`, { revision }).then(refresh), "small");
  return [
    [link(page("", { revision: number }), h("strong", `#${number}`)), " ", code(digest(revision))],
    h(
      "span.row",
      published ? badge(t("published"), "good") : badge(t("unpublished")),
      blocked != null && [badge(t("blocked"), "bad"), blocked],
    ),
    created_by,
    time(created_at),
    h(
      "span.row.end",
      isOwner && !published && blocked == null && publish,
      may("administer") && (blocked == null ? block : unblock),
    ),
  ];
}

function comparison({ skill, api, signal }) {
  const [place, nextSignal] = [h("div.stack"), latest(signal)];
  const kinds = { created: [t("created"), "good"], modified: [t("changed"), "warn"], deleted: [t("deleted"), "bad"] };
  const file = ({ path, change, diff }) => [
    h("div.row", code(path), badge(...kinds[change])),
    diff ? difference(diff) : null,
  ];
  const draw = ({ changes }) => (changes.length ? changes.map(file) : empty(t("They have the same files.")));
  const compare = () =>
    show(place, get(withQuery(`${api}/diff`, { from: from.value, to: to.value }), nextSignal()).then(draw));
  const options = skill.revisions.map(({ number }) => [number, `#${number}`]);
  const [newest, ...older] = skill.revisions;
  const from = select(
    {
      value: (older.find((revision) => revision.published) ?? older[0]).number,
      onchange: compare,
      "aria-label": t("Older revision"),
    },
    options,
  );
  const to = select({ value: newest.number, onchange: compare, "aria-label": t("Newer revision") }, options);
  compare();
  return card(null, h("div.row", h("h2.grow", t("Differences")), from, "→", to), place);
}

// Whether each script can run here, and the install that it waits for.

import { may, post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { t } from "../../lib/i18n.js";
import { refresh } from "../../lib/navigation.js";
import { action } from "../../parts/actions.js";
import { place, plan, readiness } from "../../parts/review.js";
import { badge, card, code, empty, note } from "../../parts/widgets.js";

export default function scripts(view) {
  const item = (script) => {
    const title = h("div.row", code(script.path), badge(script.runtime), readiness(script.readiness));
    const trying =
      may("run") &&
      script.readiness === "ready" &&
      h("a.button.small", { href: view.page("try", { script: script.path }) }, t("Try"));
    return h("li.stack", h("div.row.between", title, trying), needs(view, script, refresh));
  };
  return card(
    null,
    view.skill.scripts.length
      ? h("ul.rows", view.skill.scripts.map(item))
      : empty(t("This skill has only instructions, and no script.")),
  );
}

/** `installed` is called after an install. */
export function needs({ api, revision, lineOf }, script, installed) {
  const address = `${api}${revision ? `@${encodeURIComponent(revision)}` : ""}/prepare`;
  const install = () => post(address, { scripts: [script.path], plan_id: script.plan_id }).then(installed);
  const lack = ({ name, evidence }) =>
    note("bad", t("{name} cannot be installed here.", { name }), " ", place(evidence, lineOf), " ", evidence.reason);
  const approval = may("install")
    ? h("div.row", action(t("Approve and install"), install, "primary"))
    : h("p.muted", t("An admin has to approve this install."));
  return [
    script.unavailable.map(lack),
    script.plan.length > 0 && [plan(script.plan, lineOf), script.readiness !== "unsupported" && approval],
  ];
}

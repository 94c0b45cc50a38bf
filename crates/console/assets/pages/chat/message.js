// A message of the user's, with what can be done about it.

import { path, send, ticketed } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { time } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { action, ask, confirmed } from "../../parts/actions.js";
import { field, note } from "../../parts/widgets.js";

/** `isLast` tells whether no turn follows it. */
export function message(chat, { turn, text, files, at }, addressOf, isLast) {
  const warning = () => !isLast() && note("warn", t("The later messages and their answers are removed."));
  const again = (values) => chat.send({ text: values.text, replaces: turn });
  const editor = () => [
    field(t("Your message"), h("textarea", { name: "text", rows: 6, value: text, required: true })),
    warning(),
  ];
  const retry = () => (isLast() ? again({}) : ask(t("Retry"), warning(), again));
  const remove = () => send("DELETE", chat.api + path`/turns/${turn}`);
  const chip = (name) => h("a.chip", { href: `${ticketed(addressOf(name))}?attached=true`, download: "" }, name);
  return [
    h("div.mine", h("p.plain", text), h("div.row", files.map(chip))),
    h(
      "div.row.end.about",
      at && h("small.muted", time(at)),
      action(t("Retry"), retry, "small"),
      confirmed(t("Edit"), editor, again, "small", t("Send")),
      confirmed(
        t("Remove"),
        () => h("p", t("This message and its answer are removed. The files stay in the session.")),
        remove,
        "small",
      ),
    ),
  ];
}

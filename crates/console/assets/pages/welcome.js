import { keepKey, me, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { form } from "../parts/actions.js";
import { brand, preferences } from "../parts/sidebar.js";
import { card, code, field, problem } from "../parts/widgets.js";

export default function welcome() {
  if (location.pathname !== "/console/welcome") sessionStorage.setItem("wanted", location.href);
  const signIn = async (credentials) => {
    keepKey((await post("/console/sign-in", credentials)).key);
    location.assign("/");
  };
  const expired = sessionStorage.getItem("expired") && {
    message: t("Your sign-in has ended"),
    hint: t("Sign in again to go on where you were."),
  };
  sessionStorage.removeItem("expired");
  const failure = me.error ?? me.failure ?? expired;
  return h(
    "div.welcome.stack",
    brand(),
    card(
      null,
      h("h1", { tabindex: -1 }, t("Sign in")),
      failure && problem(failure),
      me.oidc && [
        h("a.button.primary", { href: "/console/oidc", target: "_self" }, t("Sign in with your organisation")),
        h("p.or.muted", t("or")),
      ],
      form(
        t("Sign in"),
        signIn,
        field(
          t("Token"),
          h("input", {
            name: "token",
            type: "password",
            required: true,
            autofocus: !me.oidc,
            autocomplete: "current-password",
            placeholder: "skp_…",
          }),
        ),
      ),
      h(
        "small.muted",
        t("The server prints an admin's token when it first starts. To make another:"),
        " ",
        code("skillpen token create NAME --role admin"),
      ),
    ),
    preferences(),
  );
}

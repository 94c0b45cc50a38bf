import { forgetKey, me, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { forgetDrafts } from "../lib/drafts.js";
import { language, t } from "../lib/i18n.js";
import { action } from "./actions.js";
import { badge, select } from "./widgets.js";

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

export function brand() {
  return h("span.brand", h("img", { src: new URL("../icon.svg", import.meta.url), alt: "" }), "skillpen");
}

export function preferences() {
  const setLanguage = ({ target }) => {
    localStorage.setItem("language", target.value);
    location.reload();
  };
  const setTheme = ({ target }) => {
    localStorage.setItem("theme", target.value);
    document.documentElement.dataset.theme = target.value;
  };
  return h(
    "div.preferences",
    select({ "aria-label": t("Language"), value: language, onchange: setLanguage }, [
      ["en", "English"],
      ["ko", "한국어"],
    ]),
    select({ "aria-label": t("Theme"), value: document.documentElement.dataset.theme, onchange: setTheme }, [
      ["", t("System")],
      ["light", t("Light")],
      ["dark", t("Dark")],
    ]),
  );
}

export function role(name) {
  return badge(name === "admin" ? t("admin") : t("user"));
}

/** `pages` start with a name and a label. On a phone, a button unfolds it. */
export function sidebar(pages) {
  const links = pages.map(([name, label]) => h("a", { href: `/console/${name}` }, label));
  const unfold = (isOpen) => menu.setAttribute("aria-expanded", isOpen);
  const menu = h("button.menu", { onclick: () => unfold(menu.ariaExpanded !== "true") }, t("Menu"));
  const signOut = async () => {
    await send("DELETE", "/console/sign-in");
    forgetKey();
    sessionStorage.clear();
    await forgetDrafts();
    location.assign("/");
  };
  const account = me.signed_in
    ? [h("div.row", h("strong.clipped", { title: me.id }, me.label), role(me.role)), action(t("Sign out"), signOut)]
    : h("a.button", { href: "/console/welcome" }, t("Sign in"));
  const mark = (current) => {
    for (const [place, link] of links.entries()) link.ariaCurrent = pages[place][0] === current ? "page" : null;
    unfold(false);
  };
  return {
    element: h(
      "aside.sidebar",
      brand(),
      menu,
      h("nav", { "aria-label": t("Menu") }, links),
      h("footer.stack", account, preferences()),
    ),
    mark,
  };
}

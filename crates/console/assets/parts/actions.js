// Buttons, forms and dialogs that call the server. Each shows that it is busy, and why it failed.

import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { problem } from "./widgets.js";

/** `style` is classes, such as "primary". */
export function action(label, work, style = "") {
  const button = h(`button.${style}`, { type: "button" }, label);
  const complain = (error) =>
    dialog(label, problem(error), h("button", { type: "button", onclick: close }, t("Close")));
  button.onclick = () => attempt(button, work, complain);
  return button;
}

/** `work` is given the values by their names. */
export function form(label, work, ...content) {
  const [button, failure] = [h("button.primary", label), h("div.stack")];
  const element = h("form.stack", content, failure, h("div.row.buttons", button));
  element.onsubmit = (event) => {
    event.preventDefault();
    fill(failure);
    attempt(
      button,
      () => work(Object.fromEntries(new FormData(element)), element),
      (error) => fill(failure, problem(error)),
    );
  };
  return element;
}

/** A button that asks first, with `content()` in a dialog. */
export function confirmed(label, content, work, style = "") {
  const ask = () => {
    const agree = async (values) => {
      await work(values);
      opened.close();
    };
    const question = form(label, agree, content());
    question.querySelector(".buttons").append(h("button", { type: "button", onclick: close }, t("Cancel")));
    const opened = dialog(label, question);
  };
  return h(`button.${style}`, { type: "button", onclick: ask }, label);
}

function dialog(title, ...content) {
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove() },
    h("div.stack", h("h2", title), content),
  );
  document.body.append(element);
  element.showModal();
  return element;
}

function close({ target }) {
  target.closest("dialog").close();
}

// A disabled button would lose the keyboard's focus.
async function attempt(button, work, complain) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") complain(error);
  } finally {
    button.ariaBusy = null;
  }
}

import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { t } from "../lib/i18n.js";

const MOST_IMAGES = 12;

/** In an img element, an SVG runs no script and loads nothing. */
export const isImage = (path) => /\.(png|jpe?g|gif|webp|avif|svg)$/i.test(path);

/** What a run or a turn wrote. `addressOf` gives a path's download. */
export function outputs(files, addressOf) {
  const kept = files.filter((file) => file.change !== "deleted");
  const images = kept.filter((file) => isImage(file.path)).slice(0, MOST_IMAGES);
  const chip = ({ path, change, size: bytes }) =>
    change === "deleted"
      ? h("span.chip", { title: t("deleted") }, h("del", path))
      : h("a.chip", { href: addressOf(path), download: "" }, path, h("small.muted", size(bytes)));
  return [
    images.length > 0 &&
      h(
        "div.gallery",
        images.map(({ path }) => h("img", { src: addressOf(path), alt: path, loading: "lazy" })),
      ),
    files.length > 0 && h("div.row", files.map(chip)),
  ];
}

/** A browser's files as a request carries them. */
export function encoded(files, pathOf = (file) => file.name) {
  return Promise.all(
    [...files].map(async (file) => ({ path: pathOf(file), content: await base64(file), encoding: "base64" })),
  );
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.onerror = () => reject(new Error(t("{name} cannot be read", { name: file.name })));
    reader.readAsDataURL(file);
  });
}

/** A button for choosing files, since the browser's own has its words in the browser's language. */
export function chooser(label, attributes, take) {
  const onchange = ({ target }) => {
    take([...target.files]);
    target.value = "";
  };
  return h("label.button", label, h("input.unseen", { type: "file", onchange, ...attributes }));
}

/** Files that wait to be sent. */
export class Attachments {
  files = new Map();
  list = h("div.row");

  constructor(label) {
    this.button = chooser(label, { multiple: true }, (files) => this.add(files));
  }

  add(files) {
    for (const file of files) this.files.set(file.name, file);
    this.draw();
  }

  clear() {
    this.files.clear();
    this.draw();
  }

  encoded() {
    return encoded(this.files.values());
  }

  draw() {
    const chip = (file) => {
      const onclick = () => this.files.delete(file.name) && this.draw();
      return h(
        "button.chip",
        { type: "button", onclick, "aria-label": t("Remove {name}", { name: file.name }) },
        file.name,
        h("small.muted", size(file.size)),
        "×",
      );
    };
    this.list.replaceChildren(...[...this.files.values()].map(chip));
  }
}

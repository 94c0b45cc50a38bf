import { me, post, ticketed } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { closer, dialog } from "./actions.js";
import { problem } from "./widgets.js";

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
      : [
          h("a.chip", { href: ticketed(addressOf(path)), download: "" }, path, h("small.muted", size(bytes))),
          viewer(path, addressOf),
        ];
  return [
    images.length > 0 &&
      h(
        "div.gallery",
        images.map(({ path }) => h("img", { src: ticketed(addressOf(path)), alt: path, loading: "lazy" })),
      ),
    files.length > 0 && h("div.row", files.map(chip)),
  ];
}

/** A page can give its own address away, so its ticket is only for the files of its run, turn or session. */
async function framed(address) {
  const [folder] = /^(?:\/[^/]+){4,}?\/files\//.exec(address);
  const { prefix } = me.signed_in ? await post("/console/api/folder-tickets", { folder }) : { prefix: "" };
  return `${prefix}${address}?view=true`;
}

/** A button that shows an HTML file. The server sends it with a policy that lets nothing in it run. */
export function viewer(path, addressOf) {
  const onclick = () => {
    const frame = h("iframe", { title: path, sandbox: "allow-same-origin" });
    framed(addressOf(path)).then(
      (address) => frame.setAttribute("src", address),
      (error) => frame.replaceWith(problem(error)),
    );
    const help = h("small.muted", t("Its scripts are off, and it can load nothing from other sites."));
    dialog(path, h("div.row.between", help, closer()), frame).classList.add("large");
  };
  const label = t("View {name}", { name: path });
  return /\.html?$/i.test(path) && h("button.small", { type: "button", onclick, "aria-label": label }, t("View"));
}

/** The file, under a name that none of `taken` is. */
export function withFreeName(file, taken) {
  const [, stem, ending] = /^(.+?)(?: \(\d+\))?((?:\.[^.]*)?)$/s.exec(file.name);
  let name = file.name;
  for (let count = 2; taken.includes(name); count++) name = `${stem} (${count})${ending}`;
  return name === file.name ? file : new File([file], name, { type: file.type });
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
    reader.onload = () => resolve(String(reader.result).split(";base64,")[1] ?? "");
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

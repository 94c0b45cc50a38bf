import { t } from "./i18n.js";

const CLOSING = { '"': '"', "'": "'", "“": "”", "‘": "’" };

/**
 * Splits arguments at spaces. A quote counts at the start of one or after `=`, so `it's` and `{"a":1}`
 * stay as they are. Phones type the curly ones.
 */
export function words(line) {
  const piece = /(?<=^|[\s=])(?:"((?:\\.|[^"\\])*)"|'([^']*)'|“([^”]*)”|‘([^’]*)’|(["'“‘]))|(\s+)|(.)/gsu;
  const found = [];
  let isOpen = false;
  for (const [, double, single, curlyDouble, curlySingle, stray, space, plain] of line.matchAll(piece)) {
    if (stray) throw new Error(`${t("A quote in the arguments is not closed")}: ${CLOSING[stray]}`);
    if (!space && !isOpen) found.push("");
    isOpen = !space;
    if (isOpen)
      found[found.length - 1] += double?.replace(/\\(["\\])/g, "$1") ?? single ?? curlyDouble ?? curlySingle ?? plain;
  }
  return found;
}

import korean from "../korean.js";

const preferred = navigator.languages.map((tag) => tag.slice(0, 2)).find((tag) => tag === "ko" || tag === "en");
export const language = localStorage.getItem("language") ?? preferred ?? "en";

/** The English text is the key. `{name}` stands for a value. */
export function t(english, values = {}) {
  const text = (language === "ko" && korean[english]) || english;
  return text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

export function say(text) {
  document.body.appendChild(document.createElement("p")).append(text);
}

import { say } from "./say.js";

say(`route ${location.pathname}`);
const button = document.body.appendChild(document.createElement("button"));
button.append("Onward");
button.onclick = () => {
  history.pushState(null, "", "/second");
  location.reload();
};
say(`cookies [${await (await fetch("cookies")).text()}]`);
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onopen = () => socket.send("echo");
socket.onmessage = ({ data }) => say(`socket ${data}`);

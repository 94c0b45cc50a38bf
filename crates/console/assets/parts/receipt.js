// What was enforced. Whatever is unconfined or merely watched is red.

import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { badge, facts } from "./widgets.js";

export function level(name) {
  const names = {
    none: t("unconfined"),
    emulated: t("emulated"),
    "shared-kernel": t("shared kernel"),
    "user-kernel": t("user-space kernel"),
    vm: t("virtual machine"),
  };
  return badge(names[name] ?? name, name === "none" || name === "emulated" ? "bad" : "good");
}

function means(name) {
  const weak = { watchdog: t("only watched"), none: t("not enforced"), interpreter: t("counted by the interpreter") };
  return badge(weak[name] ?? name, name in weak ? "bad" : "good");
}

export function receipt(isolation) {
  const enforced = (label, name) => name && [label, means(name)];
  const { driver, network, refused_hosts: refused } = isolation;
  return facts(
    driver && [t("Driver"), driver],
    [
      t("Boundary"),
      h(
        "span.row",
        level(isolation.level),
        isolation.level_source === "declared" && badge(t("declared, not observed"), "warn"),
      ),
    ],
    network && [t("Network"), badge(network === "none" ? t("closed") : network, network === "none" ? "good" : "warn")],
    enforced(t("System calls"), isolation.syscalls),
    enforced(t("Files"), isolation.filesystem),
    enforced(t("Memory"), isolation.memory),
    enforced(t("Processes"), isolation.processes),
    enforced(t("CPU"), isolation.cpu),
    refused?.length > 0 && [t("Refused hosts"), refused.join(", ")],
  );
}

/** A run's status, or an audit record's outcome. */
export function outcome(name) {
  const known = {
    queued: [t("queued")],
    running: [t("running")],
    succeeded: [t("succeeded"), "good"],
    failed: [t("failed"), "bad"],
    timed_out: [t("timed out"), "bad"],
    resource_exhausted: [t("over a limit"), "bad"],
    cancelled: [t("cancelled")],
    refused: [t("refused"), "warn"],
  };
  return badge(...(known[name] ?? [name]));
}

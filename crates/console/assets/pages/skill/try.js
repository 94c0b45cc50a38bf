import { get, me, path, post, withQuery } from "../../lib/api.js";
import { fill, h, kept, latest } from "../../lib/dom.js";
import { follow } from "../../lib/events.js";
import { duration, size, uncoloured } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { remember } from "../../lib/navigation.js";
import { words } from "../../lib/words.js";
import { action, form } from "../../parts/actions.js";
import { Attachments } from "../../parts/attachments.js";
import { encoded, outputs } from "../../parts/files.js";
import { Previews } from "../../parts/previews.js";
import { outcome, receipt } from "../../parts/receipt.js";
import { card, facts, field, note, problem, select } from "../../parts/widgets.js";
import { textOf } from "./files.js";
import { Install } from "./install.js";

/** Characters of live output that the page keeps. */
const MOST_OUTPUT = 500_000;

export default async function trying(view) {
  const { skill, api, page, revision, signal } = view;
  // The last run is shown again to one who has left the tab.
  const lastRun = `run ${skill.skill_id}`;
  const last = JSON.parse(sessionStorage.getItem(lastRun));
  const isLast = !view.query.run && [undefined, last?.script].includes(view.query.script);
  const query = { ...(isLast && last), ...view.query };
  const [missing, result] = [h("div.stack"), h("div.stack")];
  const [uploads, previews, nextSignal] = [
    new Attachments(t("Add files"), lastRun),
    new Previews(signal),
    latest(signal),
  ];
  const showNeeds = () => {
    const chosen = skill.scripts.find((known) => known.path === script.value);
    fill(missing, chosen.readiness !== "ready" && install.needs(chosen));
  };
  const installed = async () => {
    skill.scripts = (await get(withQuery(api, { revision }), signal)).scripts;
    showNeeds();
  };
  const install = new Install(view, installed);
  const paths = skill.scripts.map((known) => known.path);
  const script = select(
    {
      name: "script",
      value: paths.includes(query.script) ? query.script : await likeliest(view, paths),
      onchange: showNeeds,
    },
    paths.map((known) => [known, known]),
  );
  const watch = (id, session, isNew) => {
    const ended = () => {
      if (isNew) result.scrollIntoView({ block: "start" });
      if (session) previews.look(session);
    };
    fill(result, execution(id, nextSignal(), ended));
    if (session) previews.look(session);
  };
  const run = async ({ script, args, stdin, session }) => {
    const request = {
      skill: skill.skill_id,
      revision,
      script,
      args: words(args),
      stdin,
      files: await encoded(uploads.files),
      session: session?.trim() || undefined,
      wait: false,
    };
    const { execution_id } = await post("/api/v1/executions", request, signal);
    const started = { script, run: execution_id, session: request.session };
    sessionStorage.setItem(lastRun, JSON.stringify(started));
    remember(page("try", started));
    watch(execution_id, request.session, true);
    result.scrollIntoView({ block: "center" });
  };
  const session = h("input", {
    name: "session",
    value: query.session ?? (query.run ? "" : `try-${skill.declared_name}`),
  });
  const settings = form(
    t("Run"),
    run,
    h(
      "div.columns",
      field(t("Script"), script),
      me.signed_in &&
        field(t("Session"), session, t("Its files and web apps stay between runs. Leave it empty for a one-off run.")),
    ),
    missing,
    field(
      t("Arguments"),
      kept(
        `arguments ${skill.skill_id}`,
        h("input.code", { name: "args", spellcheck: "false", autocapitalize: "off" }),
      ),
      t("Put quotes around one that has spaces. No shell reads them."),
    ),
    field(
      t("Standard input"),
      kept(`input ${skill.skill_id}`, h("textarea.code", { name: "stdin", rows: 2, spellcheck: "false" })),
    ),
    h("div.row", uploads.button, uploads.list),
    me.signed_in && h("small.muted", t("Each run gets these files, in place of any of the same name in the session.")),
  );
  showNeeds();
  if (query.run) watch(query.run, query.session, false);
  return [install.element, card(null, settings), result, previews.element];
}

/** The first that the instructions name, since many scripts are only modules of others. */
async function likeliest(view, paths) {
  const { body } = await textOf(view, "SKILL.md").catch(() => ({ body: "" }));
  const named = paths.filter((known) => body?.includes(known));
  return named.sort((one, other) => body.indexOf(one) - body.indexOf(other))[0] ?? paths[0];
}

function execution(id, signal, ended) {
  const api = path`/api/v1/executions/${id}`;
  const [output, state, ending] = [
    h("pre.output", { role: "log", tabindex: 0 }),
    h("div.row", { role: "status" }),
    h("div.stack"),
  ];
  let length = 0;
  const print = (style, coloured) => {
    const text = uncoloured(coloured);
    const isAtEnd = output.scrollTop + output.clientHeight > output.scrollHeight - 20;
    output.append(h(`span.${style}`, text));
    for (length += text.length; length > MOST_OUTPUT && output.children.length > 1; output.firstChild.remove()) {
      length -= output.firstChild.textContent.length;
    }
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  };
  const done = (run) => {
    following.abort();
    fill(state, outcome(run.status));
    fill(
      ending,
      report(run, (file) => api + path`/files/${file.split("/")}`),
    );
    ended();
  };
  const handlers = {
    stdout: ({ text }) => print("", text),
    stderr: ({ text }) => print("stderr", text),
    progress: ({ text }) => print("muted", `${text}\n`),
    gap: () => print("muted", `\n${t("[Some output is left out]")}\n`),
    done,
  };
  const lost = (error) => fill(state) && fill(ending, problem(error));
  const following = new AbortController();
  const handle = (type, event) => handlers[type]?.(event);
  follow(`${api}/events`, { handle, lost }, AbortSignal.any([signal, following.signal]));
  fill(
    state,
    outcome("running"),
    action(t("Stop"), () => post(`${api}/cancel`), "small"),
  );
  return card(null, h("div.row.between", h("h2", t("Output")), state), output, ending);
}

function report(run, addressOf) {
  return [
    run.hint && note(run.status === "succeeded" ? "warn" : "bad", run.hint),
    run.notices.map((notice) => note("warn", notice)),
    outputs(run.files, addressOf),
    run.isolation && [
      h("h2", t("Receipt")),
      facts(
        [t("Exit status"), run.exit_code ?? "–"],
        [t("Duration"), duration(run.duration_ms)],
        [t("CPU time"), duration(run.cpu_time_ms)],
        [t("Peak memory"), size(run.memory_peak_bytes)],
      ),
      receipt(run.isolation),
    ],
  ];
}

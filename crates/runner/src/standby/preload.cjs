// Holds a Node at its start, with the script's leading imports loaded, until a run claims it.
// It speaks to the host as sitecustomize.py does. No frame of this file is ever below the script.

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
// Node also runs this file in each worker thread, where it has nothing to do.
const { isMainThread } = require("node:worker_threads");

const REHEARSAL = "SKILLPEN_REHEARSAL";
const { existsSync, fstatSync, readSync, realpathSync, statSync, writeSync } = fs;
const script = isMainThread && realpathSync.native(process.argv[1]);
const variables = { ...process.env };
const options = variables.NODE_OPTIONS?.replace(/ ?--require=\S+$/, "");
if (options) process.env.NODE_OPTIONS = options;
else delete process.env.NODE_OPTIONS;
delete require.cache[__filename];

/** The packages that the statements at the top load, up to the first of the script's own modules. */
function leadingImports() {
  const source = fs.readFileSync(script, "utf8");
  const nothing = /\s+|;|#!.*|\/\/.*|\/\*[\s\S]*?\*\/|(["'])use strict\1|import\s+type\s[^"']*(["']).*?\2/y;
  const imported = /import\s*(?:[\w$\s,*{}]+from\s*)?(["'])([^"'./][^"']*)\1(?=[ \t]*(?:;|\r?\n|$))/y;
  const required =
    /(?:(?:const|let|var)\s*[\w$\s,:{}]+=\s*)?require\((["'])([^"'./][^"']*)\1\)(?:\.[\w$]+)*(?=[ \t]*(?:;|\r?\n|$))/y;
  const isModule = /^\s*(?:import[\s{*"']|export\s)/m.test(source);
  const names = [];
  for (let at = 0, found; ; at += found[0].length) {
    const match = (pattern) => Object.assign(pattern, { lastIndex: at }).exec(source);
    found = match(nothing);
    if (found) continue;
    found = match(isModule ? imported : required);
    if (!found) return { isModule, names };
    names.push(found[2]);
  }
}

const { isModule, names } = isMainThread ? leadingImports() : {};

/** The files that decide what those names, and the script itself, stand for. */
function deciding() {
  const paths = [script, process.argv[1]];
  for (let folder = script; folder !== "/"; ) {
    folder = path.dirname(folder);
    paths.push(path.join(folder, "package.json"));
    paths.push(...names.map((name) => path.join(folder, "node_modules", /^(@[^/]+\/)?[^/]+/.exec(name)[0])));
  }
  return paths;
}

function state() {
  const stamp = (found) => found && (found.isDirectory() || [found.ino, found.size, found.mtimeMs]);
  return JSON.stringify(
    deciding().map((file) => existsSync(file) && [realpathSync.native(file), stamp(statSync(file))]),
  );
}

const changes = (folders, file) => {
  const real = existsSync(file) ? realpathSync.native(file) : path.resolve(file);
  return [...folders, "/home/user", "/tmp", "/workspace", path.dirname(script)].some((it) =>
    `${real}/`.startsWith(`${it}/`),
  );
};

/** The project's own packages may change before the run. */
const hasOwnPackages = (folders) =>
  deciding().some((file) => file.includes("/node_modules/") && existsSync(file) && changes(folders, file));

/** Tries the imports, in a process that is thrown away. After each that is safe to do ahead, it says so. */
function* rehearse(folders) {
  const [faults, sought] = [[], []];
  const watch = (owner, isFault) => {
    for (const [name, { value, writable }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (typeof value !== "function" || !writable) continue;
      const apply = (target, self, args) => {
        if (isFault(name, args)) throw faults[faults.push(new Error("this is not done ahead")) - 1];
        return Reflect.apply(target, self, args);
      };
      owner[name] = new Proxy(value, { apply });
    }
  };
  const isChanging = (_, [file]) =>
    file === 0 || ((typeof file === "string" || file instanceof URL) && changes(folders, file.pathname ?? file));
  for (const owner of [fs, fs.promises]) watch(owner, isChanging);
  watch(require("node:child_process"), () => true);
  watch(require("node:net").Socket.prototype, (name) => name === "connect");
  watch(require("node:net").Server.prototype, (name) => name === "listen");
  watch(
    require("node:stream").Readable.prototype,
    (name, [event]) => name === "on" && ["data", "readable"].includes(event),
  );
  Module.syncBuiltinESMExports();

  // Only the first two arguments are known yet. A search for one, or a copy, can be made good later.
  const unknown = (list, known) =>
    new Proxy(list, {
      get(_, key) {
        if (key === "indexOf" || key === "includes") return (word) => sought.push(word) && list[key](word);
        if (key === "slice" && known.length)
          return (...range) => (isTail(range) || faults.push(key)) && unknown(list.slice(...range), []);
        if (!known.includes(key)) faults.push(key);
        return list[key];
      },
    });
  process.argv = unknown(process.argv, ["0", "1"]);

  if (hasOwnPackages(folders)) return;
  for (const [place, name] of names.entries()) {
    yield name;
    if (faults.length || fstatSync(1).size || process.getActiveResourcesInfo().includes("Timeout")) return;
    writeSync(3, `${JSON.stringify({ safe: names.slice(0, place + 1), sought })}\n`);
  }
}

const isTail = ([start = 0, end]) => start >= 0 && start <= 2 && end === undefined;

function learn(folders) {
  const file = `/dev/shm/${process.pid}.${Math.random()}`;
  const output = fs.openSync(file, "wx");
  fs.unlinkSync(file);
  const rehearsal = require("node:child_process").spawnSync(process.execPath, [...process.execArgv, script], {
    env: { ...variables, [REHEARSAL]: JSON.stringify(folders) },
    stdio: ["ignore", output, output, "pipe"],
  });
  fs.closeSync(output);
  return { names, safe: [], sought: [], ...JSON.parse(String(rehearsal.output[3]).trim().split("\n").at(-1) || "{}") };
}

function* standBy() {
  // A package that touches process.stdin leaves descriptor 0 unable to wait.
  const input = fs.openSync("/proc/self/fd/0");
  const exactly = (count) => {
    const bytes = Buffer.alloc(count);
    for (let at = 0; at < count; ) at += readSync(input, bytes, at, count - at, null) || process.reallyExit(0);
    return bytes.toString();
  };
  const receive = () => Buffer.from(exactly(Number(exactly(8))).replace(/\n/g, ""), "hex").toString();
  const send = (text) => writeSync(1, String(text.length).padStart(8, "0") + text);

  const folders = receive().split("\0");
  const known = JSON.parse(Buffer.from(receive(), "hex").toString() || "{}");
  const trace =
    known.safe && String(known.names) === String(names) && !hasOwnPackages(folders) ? known : learn(folders);
  const [before, lists] = [state(), [process.argv]];
  const slice = (...range) => lists[lists.push(Array.prototype.slice.apply(process.argv, range)) - 1];
  Object.defineProperty(process.argv, "slice", { value: slice, configurable: true });
  yield* trace.safe;
  delete process.argv.slice;
  send(String(process.memoryUsage.rss()));
  send(Buffer.from(JSON.stringify(trace)).toString("hex"));

  const words = receive().split("\0").slice(0, -1);
  if (state() !== before || words.some((word) => trace.sought.includes(word))) process.reallyExit(0);
  send("warm");
  fs.closeSync(input);
  for (const list of lists) list.push(...words);
}

const isRehearsal = REHEARSAL in variables;
const steps = isRehearsal ? rehearse(JSON.parse(variables[REHEARSAL])) : standBy();
// After an error, Node must not go on to the script, which nobody has asked for.
const leave = () => process.reallyExit(0);

function loadWith(load) {
  try {
    for (const name of steps) load(name);
  } catch {
    leave();
  }
  if (isRehearsal) leave();
}

if (names?.length === 0) {
  loadWith(leave);
} else if (isModule) {
  const { runMain } = Module;
  Module.runMain = async (...args) => {
    Module.runMain = runMain;
    const importer = Object.assign(new Module(script), { filename: script });
    importer._compile("module.exports = (name) => import(name)", script);
    for (const name of steps) await importer.exports(name).catch(leave);
    if (isRehearsal) leave();
    setImmediate(runMain, ...args);
  };
} else if (isMainThread) {
  // Node asks for this once the main module exists, and packages may look at that as they load.
  const own = Object.getOwnPropertyDescriptor(Module.prototype, "_compile");
  Object.defineProperty(Module.prototype, "_compile", {
    configurable: true,
    get() {
      Object.defineProperty(Module.prototype, "_compile", own);
      loadWith((name) => this.require(name));
      return this._compile;
    },
  });
}

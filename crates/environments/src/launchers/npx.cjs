#!/usr/bin/env node
// Stands before npx. Beside a project's package.json, the real one would download a package that is
// installed already, so that package is started here. All else goes to the real npx.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const IGNORED = ["-y", "--yes", "-q", "--quiet", "--no-install", "--offline", "--prefer-offline", "--"];
const modules = process.env.NODE_PATH;
const planned = process.env.SKILLPEN_NPM_PACKAGES.split("\n");

function isInProject(name, folder = process.cwd()) {
  if (folder === "/") return false;
  const has = (below) => fs.existsSync(path.join(folder, "node_modules", below, name));
  return has("") || has(".bin") || isInProject(name, path.dirname(folder));
}

// The manifest of the installed package that `spec` asks for, unless the project has its own.
function installed(spec) {
  const [, name, range = "latest"] = /^(@?[^@]+)(?:@(.+))?$/.exec(spec) ?? [];
  const file = name && path.join(modules, name, "package.json");
  if (!name || isInProject(name) || !fs.existsSync(file)) return undefined;
  const manifest = JSON.parse(fs.readFileSync(file, "utf8"));
  return ["latest", manifest.version].includes(range) || planned.includes(spec) ? manifest : undefined;
}

// As npm chooses: the only program, or the one that is named like the package.
function programOf({ name, bin = {} }) {
  const names = Object.keys(bin);
  const isOnlyOne = typeof bin !== "string" && new Set(Object.values(bin)).size === 1;
  return isOnlyOne ? names[0] : name.split("/").pop();
}

function direct(words) {
  const packages = [];
  while (words[0]?.startsWith("-")) {
    const [option, attached] = words.shift().split(/=(.*)/);
    if (["-p", "--package"].includes(option)) packages.push(attached ?? words.shift());
    else if (!IGNORED.includes(option)) return undefined;
  }
  const manifests = (packages.length ? packages : words.slice(0, 1)).map(installed);
  if (!words.length || !manifests.every(Boolean)) return undefined;
  const program = path.join(modules, ".bin", packages.length ? words[0] : programOf(manifests[0]));
  return fs.existsSync(program) ? [program, ...words.slice(1)] : undefined;
}

const words = process.argv.slice(2);
const [program, ...rest] = direct([...words]) ?? ["npx", ...words];
const own = path.dirname(process.argv[1]);
const PATH = process.env.PATH.split(":")
  .filter((folder) => folder !== own)
  .join(":");
const child = spawn(program, rest, { stdio: "inherit", env: { ...process.env, PATH } });
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => child.kill(signal));
child.on("exit", (status, signal) => {
  if (signal) process.removeAllListeners(signal).kill(process.pid, signal);
  else process.exit(status);
});

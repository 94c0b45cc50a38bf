#!/bin/sh
# Starts the program that npx would choose. Arguments: an installed package, then the program's own.
set -eu
package=$1
shift
# shellcheck disable=SC2016
program=$(node -e '
  const { name, bin = {} } = require(`/node_modules/${process.argv[1]}/package.json`);
  const short = name.replace(/^@.*\//, "");
  const names = typeof bin === "string" ? [short] : Object.keys(bin);
  const chosen = names.includes(short) || new Set(Object.values(bin)).size !== 1 ? short : names[0];
  if (!names.includes(chosen)) {
    console.error(`skillpen: ${name} has no one program. Write: npx --package ${name} PROGRAM`);
    process.exit(127);
  }
  console.log(chosen);
' "$package" </dev/null)
exec "/node_modules/.bin/$program" "$@"

#!/usr/bin/env bash
# Has the command in the arguments run a skill on the virtual driver, which needs nothing of the host.
set -euo pipefail

place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
export SKILLPEN_HOME=$place/data
mkdir "$place/data" "$place/shout"
printf '[sandbox]\ndriver = "virtual"\nmin_level = "emulated"\n' >"$place/data/config.toml"
printf -- '---\nname: shout\ndescription: Says it louder.\n---\n' >"$place/shout/SKILL.md"
echo 'echo hello | tr a-z A-Z' >"$place/shout/go.sh"
"$@" run "$place/shout" go.sh --no-workspace </dev/null | grep -x HELLO

#!/bin/sh
# Stands before Deno, which takes `npm:` imports from installed packages only if an option says so.

PATH=$(echo "$PATH" | sed "s#${0%/*}:##")
if [ "${1-}" = run ] || [ "${1-}" = test ]; then
  subcommand=$1
  shift
  set -- "$subcommand" --node-modules-dir=manual "$@"
fi
exec deno "$@"

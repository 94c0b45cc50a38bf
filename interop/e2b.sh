#!/usr/bin/env bash
# The official E2B SDKs and their code interpreters, in Python and JavaScript, unmodified.
set -euo pipefail
source interop/e2b-clients.sh

install_e2b_clients
if [[ -z ${SKILLPEN:-} ]]; then
  cargo build --workspace
  SKILLPEN=$PWD/target/debug/skillpen
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -R interop/e2b/. "$folder"
ln -s "$sdks/node_modules" "$folder/"
cd "$folder"

SKILLPEN=$SKILLPEN "$sdks/python/bin/pytest" -q --tb=short --basetemp "$folder/runs" "$@"

#!/usr/bin/env bash
# The official Python and TypeScript clients, in both eras and over both transports, and then the
# conformance suite's scenarios for skills.
set -euo pipefail
source interop/mcp-clients.sh

install_mcp_clients
if [[ -z ${SKILLPEN:-} ]]; then
  cargo build --workspace
  SKILLPEN=$PWD/target/debug/skillpen
fi
folder=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null; wait; rm -rf "$folder"' EXIT
export SKILLPEN_HOME=$folder/data
cp -R interop/mcp/. "$folder"
ln -s "$clients/node_modules" "$folder/"
cd "$folder"

# The conformance suite cannot send a token.
mkdir data
printf '[access]\nread = "anonymous"\n' >data/config.toml
TOKEN=$("$SKILLPEN" token create tester --role admin)
export TOKEN
exec 3< <(exec "$SKILLPEN" serve --listen 127.0.0.1:0 2>server.log)
server=$!
read -r -u 3 announcement
url=${announcement##* }/mcp

minor=9
for client in "$clients/python/bin/python client.py" "node client.mjs"; do
  for version in 2025-11-25 2026-07-28; do
    for place in "$SKILLPEN" "$url"; do
      # A version that is not installed yet, so that each client is asked for its approval.
      wanted=1.$((++minor)).0
      echo "six==$wanted" >note/requirements.txt
      "$SKILLPEN" add note </dev/null >/dev/null 2>&1
      made=$("${client% *}" "${client##* }" "$version" "$place" 2>client.log) || cat client.log
      [[ $made == "안녕 from six $wanted" ]]
      echo "ok ${client##* } $version $place"
    done
  done
done

for scenario in enumeration manifest directory; do
  conformance server --url "$url" --scenario "sep-2640-skills-$scenario" --force | tee report | grep '^Passed:'
  grep -q '^Passed: [1-9].*, 0 failed' report
done

#!/usr/bin/env bash
# The official conformance suite, through /mcp/{server} to a confined stdio server of either era.
set -euo pipefail
source interop/mcp-clients.sh
source interop/servers/serving.sh

install_mcp_clients
enter_folder
cp "$top"/{interop/servers/conforming.py,crates/skillpen/tests/it/hosting/wire.py} work/

# The suite cannot send a token.
printf '[access]\nrun = "anonymous"\n' >data/config.toml
for era in legacy modern; do
  cat >>data/config.toml <<END
[servers.$era]
command = "python3"
args = ["$PWD/work/conforming.py", "$era"]
mounts = [{ path = "$PWD/work" }]
END
done
start_serving

# A legacy server cannot name the keys of input requests, which the modern scenarios prescribe.
for run in "legacy 2025-11-25 30" "modern 2025-11-25 30" "modern 2026-07-28 37"; do
  read -r era revision wanted <<<"$run"
  conformance server --url "$url/mcp/$era" --requirements "$revision" >report 2>&1 || { cat report; exit 1; }
  # The report repeats, under its total, the scenarios that it does not score.
  passed=$(awk '/^Total/ { below = 1 } /^ *✓/ { count += below ? -1 : 1 } END { print count }' report)
  echo "$revision, $era server: $passed of $wanted"
  [[ $passed == "$wanted" ]]
done
conformance server --url "$url/mcp/modern" --scenario http-custom-header-server-validation --force |
  grep '^Passed: [1-9].*, 0 failed'

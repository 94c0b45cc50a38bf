#!/usr/bin/env bash
# The drivers that need something installed: bubblewrap, Podman with runc and with gVisor, and e2b.
# The provider is skillpen's own E2B server, under another user and with a data folder of its own.
#
#   interop/drivers.sh [FILTER...]        runs their tests
#   interop/drivers.sh -- COMMAND...      runs a command beside the same engine and provider
set -euo pipefail
source interop/common.sh
source interop/runtime.sh

apt-get install -y -qq --no-install-recommends bubblewrap debootstrap podman runc runsc >/dev/null
start_engine_with_runtime

cat >"$stage/provider.toml" <<END
[access]
e2b = "user"
[templates.base]
[templates.code]
END
provider() { SKILLPEN_HOME=$stage/home/provider become_ordinary_user "$stage/skillpen" --config "$stage/provider.toml" "$@"; }
key=$(provider token create driver --role user)
exec 3< <(provider serve --listen 127.0.0.1:0 2>"$stage/provider.log")
started+=($!)
url=$(grep -m 1 E2B <&3)

export SKILLPEN_TEST_ENGINE=unix://$stage/engine SKILLPEN_TEST_GUEST=$guest
export SKILLPEN_TEST_PROVIDER=${url##* } SKILLPEN_TEST_PROVIDER_KEY=$key
if [[ ${1:-} == -- ]]; then
  "${@:2}"
  exit
fi
run_tests staged_tests --ignored --skip kubernetes --skip unsupported "${@:-drivers::}"
# This prints the checks that gVisor cannot take, as ignored and with the reason.
staged_tests drivers::suite::gvisor::unsupported | grep ignored,
run_tests ordinary_users_tests --ignored drivers::suite::bubblewrap

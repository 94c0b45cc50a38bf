#!/usr/bin/env bash
# The store's tests on PostgreSQL and SeaweedFS, and those of several replicas.
set -euo pipefail
source interop/common.sh

if [[ -z ${SKILLPEN_TEST_POSTGRES:-} ]]; then
  apt-get install -y -qq --no-install-recommends faketime >/dev/null
  exec interop/backing.sh "$0"
fi

# First, since PostgreSQL's recovery syncs the files of every database that a test has made.
run_tests cargo_tests --ignored replicas::failures::under_load
# The rest use no store, or run in a network of their own.
SKILLPEN_TEST_SHARED=1 run_tests cargo_tests serving:: sessions:: session_tools:: console:: e2b:: \
  chat::conversations:: chat::terminal:: hosting::catalogue:: hosting::pins:: hosting::remote::
run_tests cargo_tests --ignored replicas serving::formats:: --skip under_load

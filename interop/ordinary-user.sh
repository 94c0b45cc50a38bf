#!/usr/bin/env bash
# Runs all of the binary's tests, the driver suite among them, as a user with no privileges.
set -euo pipefail
source interop/common.sh

stage_tests
run_tests ordinary_users_tests "$@"

#!/usr/bin/env bash
# Tests each way in which skillpen gets a v2 cgroup.
#
#   interop/cgroup-v2.sh [VM_COMMAND...]
#
# VM_COMMAND must run its arguments as root on a throwaway machine that has cgroup v2, sees this
# machine's files, and does not run systemd: the test makes cgroups at the top, and adds a user.
# The default is interop/on-stock-kernel.sh.
set -euo pipefail
source interop/common.sh

if [[ ${1:-} != --inside ]]; then
  apt-get install -y -qq --no-install-recommends dbus-user-session systemd >/dev/null
  stage_tests
  "${@:-interop/on-stock-kernel.sh}" interop/cgroup-v2.sh --inside "$stage"
  exit
fi

stage=$2
top=/sys/fs/cgroup
required=$stage/required.toml
printf '[sandbox]\ncgroups = "required"\n' >"$required"

# Enters a new cgroup that the ordinary user owns, as systemd's Delegate=yes would make it.
enter_delegated() {
  mkdir -p "$top/$1"
  chown -R "$ORDINARY_ID" "$top/$1"
  echo "$BASHPID" >"$top/$1/cgroup.procs"
}

assert_no_children() {
  local left
  left=$(find "$1" -mindepth 1 -type d -name 'skillpen*')
  [[ -z $left ]] || { echo "left behind: $left"; exit 1; }
}

echo "-- As root, in the top cgroup"
PATH=/usr/bin:/bin SKILLPEN_TEST_REQUIRE_CGROUPS=1 run_tests staged_tests drivers::suite::native lifetime
assert_no_children "$top"
PATH=/usr/bin:/bin run_tests staged_tests --ignored a_run_weighs
find "$top" -mindepth 1 -type d -name 'skillpen*' -delete

echo "-- As an ordinary user with no cgroup"
receipt=$(become_ordinary_user "$stage/skillpen" run sandbox-smoke scripts/smoke.py --json)
grep -o '"memory":"watchdog","processes":"rlimit","cpu":"watchdog"' <<<"$receipt"
refusal=$(become_ordinary_user "$stage/skillpen" run sandbox-smoke scripts/smoke.py --config "$required" 2>&1) && exit 1
grep SANDBOX_UNAVAILABLE <<<"$refusal"

echo "-- As an ordinary user in a delegated cgroup"
(enter_delegated service && become_ordinary_user "$stage/skillpen" doctor --config "$required")
assert_no_children "$top"
[[ -z $(<"$top/service/cgroup.subtree_control") ]]

echo "-- As an ordinary user with a systemd user manager"
echo "tester:x:$ORDINARY_ID:$ORDINARY_ID::$stage/home:/bin/sh" >>/etc/passwd
export XDG_RUNTIME_DIR=/run/user/$ORDINARY_ID
mkdir -p /run/systemd/system "$XDG_RUNTIME_DIR"
chown "$ORDINARY_ID" "$XDG_RUNTIME_DIR"
(enter_delegated manager && become_ordinary_user /lib/systemd/systemd --user) >/dev/null 2>&1 &
manager=$!
trap 'kill "$manager"' EXIT
for _ in {1..120}; do [[ -S $XDG_RUNTIME_DIR/bus ]] || sleep 1; done
# Like a terminal's shell, in a cgroup that the manager owns and that holds other processes.
(enter_delegated manager/terminal && (become_ordinary_user "$stage/skillpen" doctor --config "$required") && :)
assert_no_children "$top"

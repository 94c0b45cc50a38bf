#!/usr/bin/env bash
# Runs a command that sees only new cgroups below the caller's, and removes them afterwards.
# A container engine would otherwise make its own at the top. Needs root.
#
#   interop/in-own-cgroups.sh COMMAND...
set -euo pipefail
top=/sys/fs/cgroup

if [[ $1 == --inside ]]; then
  read -ra pairs <<<"$2"
  for pair in "${pairs[@]}"; do mount --bind "${pair#*=}" "${pair%%=*}"; done
  exec "${@:3}"
fi

folders=() pairs=()
while IFS=: read -r _ names own; do
  hierarchy=$top/${names#name=}
  [[ -n $names || ! -d $top/unified ]] || hierarchy=$top/unified
  folder=$hierarchy${own%/}/engine-$$
  mkdir "$folder"
  if [[ $names == cpuset ]]; then
    for file in cpus mems; do cat "$folder/../cpuset.$file" >"$folder/cpuset.$file"; done
  fi
  folders+=("$folder") pairs+=("$hierarchy=$folder")
done </proc/self/cgroup

remove() {
  for _ in {1..100}; do
    mapfile -t members < <(find "${folders[0]}" -name cgroup.procs -exec cat {} + 2>/dev/null)
    kill -KILL "${members[@]}" 2>/dev/null || :
    find "${folders[@]}" -depth -type d -delete 2>/dev/null || :
    [[ -n $(ls -d "${folders[@]}" 2>/dev/null) ]] || return 0
    sleep 0.1
  done
}
trap remove EXIT
trap exit TERM
(
  for folder in "${folders[@]}"; do echo "$BASHPID" >"$folder/cgroup.procs"; done
  exec unshare --cgroup --mount "$0" --inside "${pairs[*]}" "$@"
) <&0 &
# In the background, since a shell takes no signal while it waits for a command in the foreground.
wait $!

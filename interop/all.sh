#!/usr/bin/env bash
# Runs every interop suite but readme.sh, which .ci/run has. It takes about an hour, and needs root on Debian.
#
#   interop/all.sh VIRTUAL_MACHINE CLUSTER
#
# These two are the commands that cgroup-v2.sh and kubernetes.sh take.
set -euo pipefail
machine=${1:?give the command that starts a virtual machine} cluster=${2:?give the command that starts a cluster}

export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -y -qq --no-install-recommends \
  build-essential ca-certificates curl git openssl python3 python3-venv util-linux \
  systemd dbus-user-session qemu-system-x86 busybox-static cpio kmod >/dev/null

suite() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
  "interop/$1.sh" "${@:2}"
}

suite cgroup-v2 "$machine"
for name in mcp browser console conformance real-servers e2b drivers replicas models install; do
  suite "$name"
done
suite kubernetes "$cluster"

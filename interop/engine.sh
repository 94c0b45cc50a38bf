#!/usr/bin/env bash
# Serves the Docker API by Podman, at FOLDER/socket, with all of its state in that folder and with
# runc and gVisor for runtimes. It ends with its containers when it is sent SIGTERM. Needs root.
#
#   interop/engine.sh FOLDER
set -euo pipefail
folder=$1

if [[ ${2:-} != --inside ]]; then
  exec "$(dirname "$0")/in-own-cgroups.sh" "$0" "$folder" --inside
fi

# The engine's locks and the runtimes' state stay in this mount namespace.
mount -t tmpfs engine /run
mount -t tmpfs engine /dev/shm
mkdir -p "$folder"
cat >"$folder/containers.conf" <<END
[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
[engine.runtimes]
runsc = ["$(command -v runsc)"]
[network]
network_config_dir = "$folder/networks"
END
CONTAINERS_CONF=$folder/containers.conf exec podman --root "$folder/storage" \
  system service --time 0 "unix://$folder/socket"

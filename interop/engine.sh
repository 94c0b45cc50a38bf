#!/usr/bin/env bash
# Serves the Docker API by Podman, at FOLDER/runc.socket and, with gVisor, at FOLDER/runsc.socket. All of
# its state is in that folder. It ends with its containers when it is sent SIGTERM. Needs root.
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
# Debian 12's gVisor takes every network namespace of a newer kernel for the host's, and refuses it.
printf '#!/bin/sh\nexec %s --network=none "$@"\n' "$(command -v runsc)" >"$folder/runsc"
chmod +x "$folder/runsc"
cat >"$folder/containers.conf" <<END
[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
[engine.runtimes]
runsc = ["$folder/runsc"]
[network]
network_config_dir = "$folder/networks"
END
# conmon leaves a file called oom where it was started.
cd "$folder"
for runtime in runc runsc; do
  CONTAINERS_CONF=$folder/containers.conf podman --root "$folder/storage" --runtime "$runtime" \
    system service --time 0 "unix://$folder/$runtime.socket" &
  until [[ -S $folder/$runtime.socket ]]; do
    kill -0 $!
    sleep 0.1
  done
done
wait

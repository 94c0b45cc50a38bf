#!/usr/bin/env bash
# The kubernetes driver and the Helm chart in a real cluster, and the files of packaging/.
#
#   interop/kubernetes.sh [FILTER...]      runs the tests, or only some of the driver's
#   interop/kubernetes.sh -- COMMAND...    runs a command beside the same cluster
#
# SKILLPEN_TEST_CLUSTER may name another program than interop/in-test-cluster.sh to start the cluster.
# Called with `[--image ARCHIVE]... COMMAND...`, it must run the command as root beside a throwaway
# cluster on this machine that has those images, enforces no NetworkPolicy, and calls its runtime runc.
# The command must get KUBECONFIG, kubectl, and the node's private network, with its address in NODE_IP.
set -euo pipefail
source interop/common.sh
source interop/runtime.sh
cluster=${SKILLPEN_TEST_CLUSTER:-interop/in-test-cluster.sh}

apt-get install -y -qq --no-install-recommends debootstrap openssl podman runc runsc systemd >/dev/null
start_engine_with_runtime
micromamba create -q -y -p "$stage/tools" -c conda-forge kubernetes-helm docker-compose >/dev/null
export PATH=$stage/tools/bin:$PATH
# The cluster's network has no way out, so the tests get a package index of their own.
python3 -m pip download -q --disable-pip-version-check -d "$stage/wheels" tabulate==0.9.0 mcp-server-time==2026.10.19

mkdir "$stage/context"
ln "$stage/skillpen" "$stage/context/"
podman --url "$DOCKER_HOST" build -q -f packaging/server/Dockerfile -t localhost/skillpen --network host \
  --build-arg BASE="$(runtime_image)" --build-arg BINARY=given "$stage/context" >/dev/null
podman --url "$DOCKER_HOST" save -q --multi-image-archive -o "$stage/images.tar" localhost/skillpen "$(runtime_image)"

echo "-- The Compose file and the unit"
POSTGRES_PASSWORD=a S3_SECRET=b SKILLPEN_KEY=c DOCKER_GID=1 docker-compose -f packaging/compose.yaml config --quiet
sed "s|/usr/local/bin|$stage|" packaging/systemd/skillpen.service >"$stage/skillpen.service"
# It ends well after a warning, such as that of a misspelt key.
warnings=$(systemd-analyze verify --recursive-errors=no "$stage/skillpen.service" 2>&1) || { echo "$warnings"; exit 1; }
if grep skillpen.service <<<"$warnings"; then exit 1; fi

"$cluster" --image "$stage/images.tar" interop/kubernetes/in-cluster.sh "$stage" "$(runtime_image)" "$@"

#!/usr/bin/env bash
# The part of interop/kubernetes.sh that runs beside the cluster.
#
#   interop/kubernetes/in-cluster.sh STAGE RUNTIME_IMAGE [FILTER... | -- COMMAND...]
set -euo pipefail
source interop/common.sh
stage=$1 image=$2
shift 2

for level in privileged restricted; do
  kubectl create namespace "$level" >/dev/null
  kubectl label namespace "$level" "pod-security.kubernetes.io/enforce=$level" >/dev/null
  kubectl wait -n "$level" --for=create --timeout=120s serviceaccount/default >/dev/null
done
kubectl create -f - >/dev/null <<<'{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"}'

for wheel in "$stage"/wheels/*; do
  name=$(basename "$wheel" | cut -d- -f1 | tr 'A-Z_.' 'a-z--')
  install -D -t "$stage/index/$name" "$wheel"
done
python3 -m http.server --bind 127.0.0.1 --directory "$stage/index" 8000 >/dev/null 2>&1 &
index=$!
trap 'kill "$index"' EXIT
for name in $(compgen -e | grep -iE '^(pip|uv)_|_proxy$'); do unset "$name"; done
export UV_DEFAULT_INDEX=http://localhost:8000 SKILLPEN_TEST_KUBECONFIG=$KUBECONFIG SKILLPEN_TEST_NODE=$NODE_IP

case ${1:-} in
  --) "${@:2}" ;;
  '')
    echo "-- The driver"
    # Each test mostly waits for a pod.
    run_tests staged_tests --ignored --test-threads 4 kubernetes
    echo "-- The chart"
    interop/kubernetes/chart.sh "$stage" "$image"
    ;;
  *) run_tests staged_tests --ignored "$@" ;;
esac

#!/usr/bin/env bash
# Installs the chart, with one replica, and runs a skill through it.
#
#   interop/kubernetes/chart.sh STAGE RUNTIME_IMAGE
set -Eeuo pipefail
stage=$1
export HELM_CACHE_HOME=$stage/helm
chart=(packaging/helm/skillpen --namespace pen --set "image=localhost/skillpen:latest,sandboxes.image=$2")
trap 'echo "failed: $BASH_COMMAND" >&2; kubectl get pods -A >&2; kubectl logs -n pen deploy/skillpen --tail 20 >&2' ERR

kubectl create namespace pen >/dev/null
kubectl label namespace pen pod-security.kubernetes.io/enforce=restricted >/dev/null
helm lint --quiet --strict "${chart[@]}"
[[ $(helm template skillpen "${chart[@]}" --set replicas=2 2>&1 || :) == *'SQLite serves one replica'* ]]
[[ $(helm template skillpen "${chart[@]}" --set sandboxes.namespace=pen 2>&1 || :) == *"must not be the server's"* ]]
helm template skillpen "${chart[@]}" --set replicas=2,sharedStore.secret=store,sandboxes.namespace=restricted,sandboxes.createNamespace=false |
  kubectl create --dry-run=server --warnings-as-errors -f - >/dev/null

install -d -m 777 "$stage/volume"
kubectl create -f - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: { name: data }
spec: { capacity: { storage: 20Gi }, accessModes: [ReadWriteOnce], hostPath: { path: $stage/volume } }
END
# The cluster routes no Service, so the server is told where the API server is.
cat >"$stage/values.yaml" <<END
settings: { limits: { concurrency: 4, cpus: 0.5 } }
env:
  - { name: KUBERNETES_SERVICE_HOST, value: $NODE_IP }
  - { name: KUBERNETES_SERVICE_PORT, value: "6443" }
END
deploy() {
  helm upgrade --install skillpen "${chart[@]}" -f "$stage/values.yaml" "$@" >/dev/null
  kubectl rollout status -n pen deploy/skillpen --timeout 300s >/dev/null
  address=$(kubectl get pods -n pen --field-selector status.phase=Running -o 'jsonpath={.items[0].status.podIP}')
}
post() {
  curl -sS --max-time 300 -H "Authorization: Bearer $token" -H 'Host: skillpen.pen.svc:7575' "http://$address:7575/api/v1/$1" --json "$2"
}
run_says() {
  local answer
  answer=$(post executions '{"skill": "sandbox-smoke", "script": "scripts/smoke.py"}')
  for words; do [[ $answer == *"$words"* ]] || { echo "no $words in $answer"; return 1; }; done
}

deploy
token=$(kubectl exec -n pen deploy/skillpen -- skillpen token create test --role admin)
run_says 'network is open'
# The token is still good, so the volume has kept the store.
deploy --set sandboxes.closeNetwork=true
run_says '"status":"succeeded"' '"driver":"kubernetes"'

may() { kubectl auth can-i --as system:serviceaccount:pen:skillpen "$@" || :; }
[[ $(may -n pen-sandboxes create pods) == yes ]]
for right in '-n pen create pods' '-n pen get secrets' '-n pen-sandboxes get secrets' '-n pen-sandboxes delete networkpolicies'; do
  read -ra words <<<"$right"
  [[ $(may "${words[@]}") == no ]]
done
echo "The chart refused an open network, and then ran a skill."

# The server's image, from packaging/server/Dockerfile. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs sharedStore.secret.
replicas: 1

sharedStore:
  # A Secret with SKILLPEN_DATABASE_URL, SKILLPEN_BLOB_URL, SKILLPEN_KEY and any AWS_ variables.
  secret: ""

# For SQLite, without a shared store. The claim outlives the release.
volume:
  size: 20Gi
  storageClass: null

sandboxes:
  # From `skillpen image build`. Required.
  image: ""
  # Nothing else may run there. By default, the release's namespace and "-sandboxes".
  namespace: ""
  createNamespace: true
  # For a cluster that enforces no NetworkPolicy. It needs NET_ADMIN, so the namespace is then privileged.
  closeNetwork: false

# config.toml, as YAML. docs/settings.md lists its keys.
settings: {}

# More variables for the server, as in a container's spec.
env: []

serviceAccount:
  annotations: {}

resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 2Gi

nodeSelector: {}
tolerations: []

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ include "skillpen.sandboxNamespace" . }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, watch, delete]
  # A WebSocket opens with GET, and newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # A job owns the pods, so that they go when their server has died.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ include "skillpen.sandboxNamespace" . }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "skillpen.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "skillpen.name" . }}
    namespace: {{ .Release.Namespace }}

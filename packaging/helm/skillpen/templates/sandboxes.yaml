{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "skillpen.sandboxNamespace" . }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "restricted" .Values.sandboxes.closeNetwork }}
---
{{- end }}
# It allows nothing. What a skill is granted goes through the server, on the stream of its guest.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ include "skillpen.sandboxNamespace" . }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      skillpen-role: sandbox
  policyTypes: [Ingress, Egress]

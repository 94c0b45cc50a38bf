apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
spec:
  # One at a time. A lone replica does not hold up the drain of its node.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "skillpen.labels" . | nindent 6 }}

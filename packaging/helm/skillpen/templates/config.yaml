apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
data:
  config.toml: | {{- include "skillpen.config" . | trim | nindent 4 }}

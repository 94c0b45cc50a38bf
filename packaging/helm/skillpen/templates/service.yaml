apiVersion: v1
kind: Service
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
spec:
  selector: {{- include "skillpen.labels" . | nindent 4 }}
  ports:
    - { name: http, port: 7575, targetPort: http }
    - { name: sandboxes, port: 7576, targetPort: sandboxes }

{{- if not .Values.sharedStore.secret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" .Values.volume.storageClass }}
  storageClassName: {{ .Values.volume.storageClass | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.volume.size }}
{{- end }}

{{- $shared := .Values.sharedStore.secret }}
{{- if and (gt (int .Values.replicas) 1) (not $shared) }}
{{- fail "SQLite serves one replica: set sharedStore.secret for more" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "skillpen.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "skillpen.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ if $shared }}RollingUpdate{{ else }}Recreate{{ end }}
  selector:
    matchLabels: {{- include "skillpen.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "skillpen.labels" . | nindent 8 }}
      annotations:
        # A server reads its settings when it starts.
        checksum/config: {{ include "skillpen.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ include "skillpen.name" . }}
      # They would add variables that begin with SKILLPEN_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (dig "server" "drain_seconds" 30 .Values.settings) 30 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "skillpen.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: skillpen
          image: {{ required "image is required: docs/deploying.md says how to build it" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve, --no-admin-token, --listen, "0.0.0.0:7575", --sandbox-listen, "0.0.0.0:7576"]
          ports:
            - { name: http, containerPort: 7575 }
            - { name: sandboxes, containerPort: 7576 }
          {{- if $shared }}
            - { name: replicas, containerPort: 7577 }
          envFrom:
            - secretRef: { name: {{ $shared | quote }} }
          {{- end }}
          env:
            - { name: SKILLPEN_HOME, value: /data }
            {{- if $shared }}
            - name: SKILLPEN_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- /* By name as well, so that no replica starts on a store of its own for want of one. */}}
            {{- range list "SKILLPEN_DATABASE_URL" "SKILLPEN_BLOB_URL" "SKILLPEN_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: { name: {{ $shared | quote }}, key: {{ . }} }
            {{- end }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          # It tries a sandbox before it answers, and a node may first have to pull the image.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $shared }}
          # Until the Service has stopped sending it requests.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /data/config.toml, subPath: config.toml, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          {{- if $shared }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ include "skillpen.name" . }} }
          {{- end }}
        - name: config
          configMap: { name: {{ include "skillpen.name" . }} }
        - name: tmp
          emptyDir: {}

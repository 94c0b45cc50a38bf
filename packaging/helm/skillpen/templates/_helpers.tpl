{{- define "skillpen.name" -}}
{{ ternary .Release.Name (print .Release.Name "-skillpen") (contains "skillpen" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "skillpen.labels" -}}
app.kubernetes.io/name: skillpen
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "skillpen.sandboxNamespace" -}}
{{- $name := .Values.sandboxes.namespace | default (print .Release.Namespace "-sandboxes") }}
{{- if eq $name .Release.Namespace }}
{{- fail "sandboxes.namespace must not be the server's: whoever makes pods in a namespace can read its secrets" }}
{{- end }}
{{- $name }}
{{- end }}

{{/* Helm reads every number as a float, and its own toToml would write 4 as 4.0. */}}
{{- define "skillpen.toml" -}}
{{- if kindIs "map" . }}
{{- $pairs := list }}
{{- range $key, $value := . }}
{{- $pairs = append $pairs (printf "%s = %s" (toJson $key) (include "skillpen.toml" $value)) }}
{{- end }}
{{- printf "{ %s }" (join ", " $pairs) }}
{{- else if kindIs "slice" . }}
{{- $items := list }}
{{- range . }}
{{- $items = append $items (include "skillpen.toml" .) }}
{{- end }}
{{- printf "[%s]" (join ", " $items) }}
{{- else }}
{{- toJson . }}
{{- end }}
{{- end }}

{{- define "skillpen.config" -}}
{{- $service := print (include "skillpen.name" .) "." .Release.Namespace }}
{{- $hosts := list (include "skillpen.name" .) $service (print $service ".svc") (print $service ".svc.cluster.local") }}
{{- $server := dict "allowed_hosts" (concat $hosts (dig "server" "allowed_hosts" list .Values.settings)) }}
{{- $driver := dict
  "namespace" (include "skillpen.sandboxNamespace" .)
  "image" (required "sandboxes.image is required: docs/kubernetes.md says how to build it" .Values.sandboxes.image)
  "close_network" .Values.sandboxes.closeNetwork }}
{{- $own := dict "server" $server "sandbox" (dict "driver" "kubernetes" "kubernetes" $driver) }}
{{- range $key, $value := mergeOverwrite (deepCopy .Values.settings) $own -}}
{{ $key }} = {{ include "skillpen.toml" $value }}
{{ end }}
{{- end }}

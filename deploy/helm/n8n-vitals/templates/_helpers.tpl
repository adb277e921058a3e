{{- define "vitals.name" -}}
{{- $release := .Release.Name -}}
{{- ternary $release (printf "%s-n8n-vitals" $release) (contains "vitals" $release) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "vitals.selector" -}}
app.kubernetes.io/name: n8n-vitals
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vitals.labels" -}}
{{ include "vitals.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "vitals.secret" -}}
{{ .Values.existingSecret | default (include "vitals.name" .) }}
{{- end }}

{{/* The settings that follow from other values, under those that are given. */}}
{{- define "vitals.settings" -}}
{{- $settings := dict }}
{{- if .Values.keda.enabled }}
{{- $_ := set $settings "VITALS_MIN_WORKERS" .Values.keda.minReplicas }}
{{- $_ := set $settings "VITALS_MAX_WORKERS" .Values.keda.maxReplicas }}
{{- end }}
{{- if and .Values.ingress.enabled .Values.ingress.tlsSecret }}
{{- $_ := set $settings "VITALS_PUBLIC_URL" (printf "https://%s" .Values.ingress.host) }}
{{- else if .Values.ingress.enabled }}
{{- $_ := set $settings "VITALS_PUBLIC_URL" (printf "http://%s" .Values.ingress.host) }}
{{- end }}
{{- if .Values.policy }}
{{- $_ := set $settings "VITALS_CONFIG" "/etc/n8n-vitals/policy.toml" }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- range $name, $value := $settings }}
{{- /* Printed plainly, a million would become 1e+06. */}}
{{ $name }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}

{{- if .Values.grafanaDashboards.enabled }}
{{- range $path, $content := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vitals.name" $ }}-{{ base $path | trimPrefix "n8n-vitals-" | trimSuffix ".json" }}
  labels:
    {{- include "vitals.labels" $ | nindent 4 }}
    {{- with $.Values.grafanaDashboards.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $.Values.grafanaDashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: {{ toString $content | toJson }}
{{- end }}
{{- end }}

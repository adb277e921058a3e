apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vitals.name" . }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
data:
  {{- include "vitals.settings" . | trim | default "{}" | nindent 2 }}
{{- if .Values.policy }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vitals.name" . }}-policy
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
data:
  policy.toml: {{ .Values.policy | quote }}
{{- end }}

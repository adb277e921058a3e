{{- if not .Values.existingSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "vitals.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "vitals.name" . }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
data:
  VITALS_USERNAME: {{ b64enc "admin" }}
  VITALS_PASSWORD: {{ dig "data" "VITALS_PASSWORD" (randAlphaNum 24 | b64enc) $installed | quote }}
{{- end }}

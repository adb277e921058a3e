{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "vitals.name" . }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "vitals.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      basicAuth:
        username: {name: {{ include "vitals.secret" . }}, key: VITALS_USERNAME}
        password: {name: {{ include "vitals.secret" . }}, key: VITALS_PASSWORD}
      relabelings:
        # One job for each deployment, which is how the Grafana dashboards name them.
        - sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_service_name]
          separator: /
          targetLabel: job
{{- end }}

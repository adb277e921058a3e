{{- if .Values.keda.enabled }}
{{- if gt (int .Values.keda.minReplicas) (int .Values.keda.maxReplicas) }}
{{- fail "keda.minReplicas must not be more than keda.maxReplicas." }}
{{- end }}
# Before you apply this, let workers finish their jobs: n8n 2.x does not requeue the job of a worker that is
# killed. Set N8N_GRACEFUL_SHUTDOWN_TIMEOUT above your longest execution, and the workers'
# terminationGracePeriodSeconds above that. Both are 30 s by default.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ required "keda.enabled needs keda.workerDeployment." .Values.keda.workerDeployment }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ .Values.keda.workerDeployment }}
  # The same as VITALS_MIN_WORKERS and VITALS_MAX_WORKERS.
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  # There is no `fallback`. When the right count is unknown the API answers 503, and the fleet stays as it is.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: metrics-api
      # Replicas = desired_workers ÷ 1.
      metricType: AverageValue
      metadata:
        # KEDA asks from its own namespace, so this must name that of n8n-vitals.
        url: http://{{ include "vitals.name" . }}.{{ .Release.Namespace }}.svc:10678/api/v1/scale
          {{- with .Values.keda.queue }}?queue={{ urlquery . }}{{ end }}
        valueLocation: desired_workers
        targetValue: "1"
        authMode: basic
      authenticationRef:
        name: {{ include "vitals.name" . }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ include "vitals.name" . }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
spec:
  secretTargetRef:
    - {parameter: username, name: {{ include "vitals.secret" . }}, key: VITALS_USERNAME}
    - {parameter: password, name: {{ include "vitals.secret" . }}, key: VITALS_PASSWORD}
{{- end }}

# Before you apply this, let workers finish their jobs: n8n 2.x does not requeue the job of a worker that is
# killed. Set N8N_GRACEFUL_SHUTDOWN_TIMEOUT above your longest execution, and the workers'
# terminationGracePeriodSeconds above that. Both are 30 s by default.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: n8n-worker
spec:
  scaleTargetRef:
    name: n8n-worker
  # The same as VITALS_MIN_WORKERS and VITALS_MAX_WORKERS.
  minReplicaCount: 1
  maxReplicaCount: 10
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
        url: http://n8n-vitals.n8n.svc:10678/api/v1/scale
        valueLocation: desired_workers
        targetValue: "1"
        authMode: basic
      authenticationRef:
        name: n8n-vitals
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: n8n-vitals
spec:
  secretTargetRef:
    - {parameter: username, name: n8n-vitals, key: VITALS_USERNAME}
    - {parameter: password, name: n8n-vitals, key: VITALS_PASSWORD}

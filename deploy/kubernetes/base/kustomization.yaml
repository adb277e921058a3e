# Needs a Secret named n8n-vitals, and an image built from the Dockerfile: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - volume-claim.yaml
  - service-monitor.yaml
  - prometheus-rule.yaml
labels:
  - pairs:
      app.kubernetes.io/name: n8n-vitals
      # kube-prometheus-stack ignores a ServiceMonitor or PrometheusRule without its Helm release's name.
      release: kube-prometheus-stack
configMapGenerator:
  - name: n8n-vitals
    literals:
      - EXECUTIONS_MODE=queue
      - VITALS_MAX_WORKERS=10

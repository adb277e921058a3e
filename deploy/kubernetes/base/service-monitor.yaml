apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: n8n-vitals
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: n8n-vitals
  endpoints:
    - port: http
      interval: 15s
      basicAuth:
        username: {name: n8n-vitals, key: VITALS_USERNAME}
        password: {name: n8n-vitals, key: VITALS_PASSWORD}
      relabelings:
        # One job for each deployment, which is how the Grafana dashboards name them.
        - sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_service_name]
          separator: /
          targetLabel: job

apiVersion: 1
providers:
  - name: n8n-vitals
    folder: n8n
    type: file
    options:
      path: /etc/grafana/dashboards

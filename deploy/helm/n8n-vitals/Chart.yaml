apiVersion: v2
name: n8n-vitals
description: Says why a self-hosted n8n is falling behind. A Prometheus exporter, on-call dashboard and alerts.
type: application
version: 0.3.0
kubeVersion: ">=1.25.0-0"

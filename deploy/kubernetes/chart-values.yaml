# `make generate` renders the Helm chart with these values into base/ and keda/.
image: {repository: n8n-vitals, tag: set-in-your-overlay}
existingSecret: n8n-vitals
serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
keda: {enabled: true}

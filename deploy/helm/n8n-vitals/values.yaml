# docs/kubernetes.md says how to fill these in, also from the values of n8n's own chart.

# No image is published. Build the repository's Dockerfile and push it to your registry.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where n8n's settings already are, in the namespace of this release.
n8n:
  # n8n's variables are read from these Deployments at each install and upgrade. If they are not named,
  # those of n8n's own chart are looked for: the name of the ConfigMap below, with -main and -worker.
  mainDeployment: ""
  workerDeployment: ""
  # A ConfigMap whose keys are n8n's variables, such as DB_POSTGRESDB_HOST.
  configMap: ""
  # A Secret whose keys are n8n's variables. Only those that n8n-vitals reads reach its pod.
  secret: ""
  # For a password that is under some other key.
  databasePassword: {name: "", key: password}
  redisPassword: {name: "", key: password}

# Any variable of docs/settings.md that is no secret. These win over n8n's own.
settings: {}
#  VITALS_WORKER_CONCURRENCY: 10
#  VITALS_N8N_URLS: http://n8n-main:5678

# A Secret of your own with VITALS_USERNAME and VITALS_PASSWORD, and any other secret setting, such as
# VITALS_POSTGRES_URL. Without it, the chart makes one with a random password.
existingSecret: ""

# The text of a policy file (TOML): wait limits, expected backlogs and mutes.
policy: ""

# Holds history and baselines. Without it, they are lost whenever the pod is replaced.
persistence:
  enabled: true
  size: 1Gi
  storageClass: ""
  existingClaim: ""

# These two need the Prometheus Operator. kube-prometheus-stack ignores them unless they have the label
# `release`, with the name of its own Helm release.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
# The rules cover every n8n-vitals that a Prometheus scrapes, so turn them on for one release only.
prometheusRule:
  enabled: false
  labels: {}

# ConfigMaps for Grafana's dashboard sidecar. Turn them on for one release only.
grafanaDashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The password travels in the clear without TLS, so give this unless TLS ends in front of the Ingress.
  tlsSecret: ""

# Needs KEDA. Read "Scaling workers with KEDA" in docs/kubernetes.md first.
keda:
  enabled: false
  workerDeployment: n8n-worker
  minReplicas: 1
  maxReplicas: 10
  # For a worker pool: jobs-POOL.
  queue: ""

resources:
  requests: {cpu: 50m, memory: 160Mi}
  limits: {memory: 384Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10678
  runAsGroup: 10678
  fsGroup: 10678
  seccompProfile: {type: RuntimeDefault}

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

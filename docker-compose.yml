# n8n in queue mode, watched by n8n-vitals, Prometheus, Alertmanager and Grafana. docs/compose.md has more.
#
#   sh deploy/compose/new-env.sh && docker compose up --detach
name: n8n-vitals

x-service: &service
  restart: unless-stopped
  logging:
    # By default a log grows without limit. Podman does not have Docker's `local` driver.
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 120s

# All that n8n-vitals needs to know of n8n's settings. There is no secret among them.
x-n8n-facts: &n8n-facts
  EXECUTIONS_MODE: queue
  DB_TYPE: postgresdb
  DB_POSTGRESDB_USER: n8n
  DB_POSTGRESDB_POOL_SIZE: "5"
  N8N_CONCURRENCY_PRODUCTION_LIMIT: "10"
  EXECUTIONS_TIMEOUT: "900"

x-n8n-settings: &n8n-settings
  <<: *n8n-facts
  N8N_ENCRYPTION_KEY: ${N8N_ENCRYPTION_KEY:?run sh deploy/compose/new-env.sh}
  DB_POSTGRESDB_HOST: postgres
  DB_POSTGRESDB_PASSWORD: ${N8N_POSTGRES_PASSWORD:?run sh deploy/compose/new-env.sh}
  QUEUE_BULL_REDIS_HOST: redis
  QUEUE_BULL_REDIS_PASSWORD: ${N8N_REDIS_PASSWORD:?run sh deploy/compose/new-env.sh}
  OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS: "true"

x-n8n: &n8n
  <<: *service
  image: n8nio/n8n:2.40.7
  stop_grace_period: 40s
  healthcheck:
    <<: *check
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5678/healthz/readiness"]
  depends_on: &after-main
    n8n: {condition: service_healthy}  # Main runs the migrations.

x-runner-settings: &runner-settings
  N8N_RUNNERS_AUTH_TOKEN: ${N8N_RUNNERS_AUTH_TOKEN:?run sh deploy/compose/new-env.sh}

x-worker: &worker
  <<: *n8n
  command: [worker]
  environment:
    <<: [*n8n-settings, *runner-settings]
    PGAPPNAME: n8n-worker
    QUEUE_HEALTH_CHECK_ACTIVE: "true"
    N8N_RUNNERS_MODE: external
    N8N_RUNNERS_BROKER_LISTEN_ADDRESS: 0.0.0.0
    # n8n 2.x does not requeue the job of a worker that is killed, so let the longest one finish.
    N8N_GRACEFUL_SHUTDOWN_TIMEOUT: "900"
  stop_grace_period: 910s
  networks: [default, runners]

# Runs the Code nodes of one worker. Main needs none, since it hands manual runs to the workers too.
x-runner: &runner
  <<: *service
  image: n8nio/runners:2.40.7  # Always the same version as n8n.
  networks: [runners]

services:
  n8n:
    <<: *n8n
    environment:
      <<: *n8n-settings
      PGAPPNAME: n8n-main
    ports: ["127.0.0.1:5678:5678"]
    volumes: ["n8n:/home/node/.n8n"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  # Have your reverse proxy send /webhook/ here, and the rest to main.
  n8n-webhook:
    <<: *n8n
    command: [webhook]
    environment:
      <<: *n8n-settings
      PGAPPNAME: n8n-webhook
    ports: ["127.0.0.1:5679:5678"]

  # For another worker, copy a pair and add it to VITALS_N8N_URLS. `--scale` would leave it without a runner.
  n8n-worker:
    <<: *worker
    container_name: ${COMPOSE_PROJECT_NAME}-worker-1
    depends_on: {<<: *after-main, n8n-runner: {condition: service_started}}  # So the runner stops last.
  n8n-runner:
    <<: *runner
    environment: {<<: *runner-settings, N8N_RUNNERS_TASK_BROKER_URI: "http://n8n-worker:5679"}

  n8n-worker-2:
    <<: *worker
    container_name: ${COMPOSE_PROJECT_NAME}-worker-2
    depends_on: {<<: *after-main, n8n-runner-2: {condition: service_started}}
  n8n-runner-2:
    <<: *runner
    environment: {<<: *runner-settings, N8N_RUNNERS_TASK_BROKER_URI: "http://n8n-worker-2:5679"}

  postgres:
    <<: *service
    image: &postgres postgres:17.10-alpine
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_ADMIN_PASSWORD:?run sh deploy/compose/new-env.sh}
      N8N_POSTGRES_PASSWORD: ${N8N_POSTGRES_PASSWORD:?run sh deploy/compose/new-env.sh}
    shm_size: 256mb
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/compose/n8n-database.sql:/docker-entrypoint-initdb.d/n8n-database.sql:ro
    healthcheck:
      <<: *check
      # Over TCP, which stays closed until the first start's scripts have run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  redis:
    <<: *service
    image: redis:8.8.0-alpine
    user: redis
    environment:
      REDISCLI_AUTH: ${N8N_REDIS_PASSWORD:?run sh deploy/compose/new-env.sh}
      READER_PASSWORD: ${READER_REDIS_PASSWORD:?run sh deploy/compose/new-env.sh}
    entrypoint:
      - sh
      - -ec
      - |
        reader=$$(sed "s/CHANGE-ME/$$READER_PASSWORD/" /etc/redis-acl.txt)
        exec redis-server - <<CONFIG
        appendonly yes
        requirepass $$REDISCLI_AUTH
        $$reader
        CONFIG
    volumes:
      - redis:/data
      - ./deploy/redis-acl.txt:/etc/redis-acl.txt:ro
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -e, ping]

  # Creates the read-only role once n8n has made its tables, and exits. Each `up` renews its grants.
  grants:
    image: *postgres
    user: postgres
    environment:
      PGHOST: postgres
      PGUSER: postgres
      PGDATABASE: n8n
      PGPASSWORD: ${POSTGRES_ADMIN_PASSWORD:?run sh deploy/compose/new-env.sh}
      READER_PASSWORD: ${READER_POSTGRES_PASSWORD:?run sh deploy/compose/new-env.sh}
    entrypoint: [sh, -ec, 'psql --quiet --set=password="$$READER_PASSWORD" --file=/etc/grants.sql']
    volumes: ["./deploy/grants.sql:/etc/grants.sql:ro"]
    depends_on:
      n8n: {condition: service_healthy}

  # It depends on nothing, so that it also starts when the rest does not. Its health check is in the image.
  n8n-vitals:
    <<: *service
    build: .
    environment:
      <<: *n8n-facts
      N8N_RUNNERS_MODE: external
      VITALS_POSTGRES_URL: postgresql://n8n_vitals:${READER_POSTGRES_PASSWORD:?run sh deploy/compose/new-env.sh}@postgres:5432/n8n
      VITALS_REDIS_URL: redis://n8n-vitals:${READER_REDIS_PASSWORD:?run sh deploy/compose/new-env.sh}@redis:6379
      VITALS_N8N_URLS: http://n8n:5678,http://n8n-webhook:5678,http://n8n-worker:5678,http://n8n-worker-2:5678
      VITALS_PASSWORD: ${VITALS_PASSWORD:?run sh deploy/compose/new-env.sh}
      VITALS_PUBLIC_URL: ${VITALS_PUBLIC_URL:-http://localhost:10678}
      VITALS_EDITOR_URL: ${VITALS_EDITOR_URL:-http://localhost:5678}
    ports: ["127.0.0.1:10678:10678"]
    volumes: ["vitals:/data"]
    networks: [default, monitoring]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.14.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts/n8n-vitals.rules.yml:/etc/prometheus/n8n-vitals.rules.yml:ro
    secrets: [vitals_password]
    networks: [monitoring]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.34.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - alertmanager:/alertmanager
      - ./deploy/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
    networks: [monitoring]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.4.4
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run sh deploy/compose/new-env.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/n8n-vitals-overview.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/n8n-vitals.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/n8n-vitals.yml:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    networks: [monitoring]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

networks:
  # Prometheus and Alertmanager ask for no password, so they are kept off the network that workflows run on.
  monitoring:
  # Code nodes run here, away from PostgreSQL and Redis.
  runners:

secrets:
  vitals_password:
    environment: VITALS_PASSWORD

volumes:
  n8n:
  postgres:
  redis:
  vitals:
  prometheus:
  alertmanager:
  grafana:

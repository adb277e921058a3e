# n8n in queue mode, with passwords in .env and no published port but the editor's.
x-n8n: &n8n
  image: docker.n8n.io/n8nio/n8n:2.40.7
  restart: unless-stopped
  stop_grace_period: 60s
  environment:
    DB_TYPE: postgresdb
    DB_POSTGRESDB_HOST: postgres
    DB_POSTGRESDB_USER: n8n
    DB_POSTGRESDB_PASSWORD: ${POSTGRES_PASSWORD}
    EXECUTIONS_MODE: queue
    QUEUE_BULL_REDIS_HOST: redis
    QUEUE_BULL_REDIS_PASSWORD: ${REDIS_PASSWORD}
    QUEUE_HEALTH_CHECK_ACTIVE: "true"
    N8N_ENCRYPTION_KEY: only-for-this-test
    N8N_DIAGNOSTICS_ENABLED: "false"
    N8N_SECURE_COOKIE: "false"

x-check: &check
  interval: 5s
  retries: 10
  start_period: 300s

services:
  postgres:
    image: postgres:17.10-alpine
    environment:
      POSTGRES_USER: n8n
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, --host=127.0.0.1, --username=n8n]

  redis:
    image: redis:8.8.0-alpine
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}"]
    volumes: ["redis:/data"]

  n8n:
    <<: *n8n
    ports: ["127.0.0.1:${EDITOR_PORT}:5678"]
    volumes: ["n8n:/home/node/.n8n"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5678/healthz/readiness"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}

  worker:
    <<: *n8n
    command: [worker, --concurrency=5]
    depends_on:
      n8n: {condition: service_healthy}

  # Started by a test, to take an address that another service had.
  bystander:
    image: redis:8.8.0-alpine
    profiles: [bystander]
    entrypoint: [sleep, "3600"]
    stop_grace_period: 0s

volumes:
  postgres:
  redis:
  n8n:

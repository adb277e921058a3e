# One anchor with a list of variables, passwords in .env, no published database port, and task runners.
version: "3.8"
x-n8n: &n8n
  image: docker.n8n.io/n8nio/n8n:${N8N_VERSION:-2.40.7}
  environment:
    - DB_TYPE=postgresdb
    - DB_POSTGRESDB_HOST=db
    - DB_POSTGRESDB_DATABASE=${DB_NAME:-n8n}
    - DB_POSTGRESDB_USER=${DB_USER}
    - DB_POSTGRESDB_PASSWORD=${DB_PASSWORD:-fallback-SECRET}
    - EXECUTIONS_MODE=queue
    - EXECUTIONS_DATA_PRUNE=yes
    - QUEUE_BULL_REDIS_HOST=queue
    - QUEUE_BULL_REDIS_PASSWORD
    - QUEUE_HEALTH_CHECK_ACTIVE=true
    - N8N_ENCRYPTION_KEY
  volumes: ["home:/home/node/.n8n"]

services:
  db:
    image: postgres:17
    environment: ["POSTGRES_PASSWORD=${DB_PASSWORD}"]
  queue:
    image: redis:8
  import:
    <<: *n8n
    entrypoint: /bin/sh
    command: [-c, "n8n import:workflow --separate --input=/backup"]
  n8n:
    <<: *n8n
    ports: ["5678:5678"]
  worker:
    <<: *n8n
    command: worker --concurrency=${CONCURRENCY:-5}
  runner:
    image: n8nio/runners:2.40.7
    environment: [N8N_ENCRYPTION_KEY]

volumes:
  home:

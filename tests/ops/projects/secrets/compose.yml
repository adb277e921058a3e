# Passwords in files: a Compose secret, and a folder that is mounted where n8n-vitals keeps its history.
x-n8n: &n8n
  image: n8nio/n8n
  environment:
    DB_TYPE: postgresdb
    DB_POSTGRESDB_HOST: postgres
    DB_POSTGRESDB_USER: n8n
    DB_POSTGRESDB_PASSWORD_FILE: /run/secrets/db_password
    EXECUTIONS_MODE: queue
    QUEUE_BULL_REDIS_HOST: redis
    QUEUE_BULL_REDIS_PASSWORD_FILE: /data/redis.txt
    N8N_ENCRYPTION_KEY_FILE: /run/secrets/encryption_key
  secrets: [db_password, encryption_key]
  volumes: ["./private:/data"]

services:
  postgres: {image: "postgres:17"}
  redis: {image: "redis:8"}
  n8n: *n8n
  n8n-worker:
    <<: *n8n
    command: worker

secrets:
  db_password: {file: private/postgres.txt}
  encryption_key: {file: private/encryption.txt}

# Two n8n on one PostgreSQL and one Redis. The password of the second is spelled out.
x-production: &production
  image: n8nio/n8n
  environment:
    DB_TYPE: postgresdb
    DB_POSTGRESDB_HOST: postgres
    DB_POSTGRESDB_USER: n8n
    DB_POSTGRESDB_PASSWORD: $DB_PASSWORD
    EXECUTIONS_MODE: queue
    QUEUE_BULL_REDIS_HOST: redis
    QUEUE_BULL_REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in .env}
x-staging: &staging
  image: n8nio/n8n
  environment:
    DB_TYPE: postgresdb
    DB_POSTGRESDB_HOST: postgres
    DB_POSTGRESDB_DATABASE: staging
    DB_POSTGRESDB_USER: staging
    DB_POSTGRESDB_PASSWORD: spelled$$out
    EXECUTIONS_MODE: queue
    QUEUE_BULL_REDIS_HOST: redis
    QUEUE_BULL_REDIS_DB: 1
    QUEUE_BULL_PREFIX: "1e3"

services:
  postgres: {image: "postgres:17"}
  redis: {image: "redis:8"}
  production: *production
  production-worker: {<<: *production, command: worker --concurrency=7}
  staging: *staging
  staging-worker: {<<: *staging, command: worker --concurrency=2}

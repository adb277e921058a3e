# An image of the user's own, .env as the env file, start scripts, and workers behind a pooler.
x-n8n: &n8n
  build: .
  env_file: .env

services:
  postgres: {image: "postgres:17", env_file: .env}
  pooler: {image: edoburu/pgbouncer, env_file: .env}
  redis: {image: "redis:8"}
  n8n-api:
    build: {dockerfile_inline: "FROM python:3.13"}
    env_file: .env
  permissions:
    <<: *n8n
    entrypoint: chown -R node /home/node
  app:
    <<: *n8n
    depends_on:
      permissions: {condition: service_completed_successfully}
  background:
    <<: *n8n
    entrypoint: /start-worker.sh
    environment:
      DB_POSTGRESDB_HOST: pooler

# One env file for every service, maps that override it for each role, replicas, and networks of its own.
name: shop
x-n8n: &n8n
  image: n8nio/n8n:1.123.81
  env_file: config/n8n.env
  networks: [backend]

services:
  proxy:
    image: caddy:2
    env_file: config/n8n.env
    networks: [edge]
    ports: ["10678:443"]
  postgres:
    image: postgres:16
    container_name: n8n-postgres
    env_file: config/n8n.env
    networks: [backend]
  redis:
    image: valkey/valkey:8
    networks:
      backend: {aliases: [cache]}
  editor:
    <<: *n8n
    networks: [edge, backend]
    environment:
      DB_POSTGRESDB_POOL_SIZE: 10
      EXECUTIONS_DATA_MAX_AGE: 72
      N8N_PORT: 8080
  hooks:
    <<: *n8n
    command: [webhook]
    environment:
      DB_POSTGRESDB_POOL_SIZE: 6
  jobs:
    <<: *n8n
    command: sh -c "sleep 10 && n8n worker --concurrency 20"
    environment:
      N8N_CONCURRENCY_PRODUCTION_LIMIT: 8
      QUEUE_HEALTH_CHECK_ACTIVE: true
      QUEUE_HEALTH_CHECK_PORT: 5680
    deploy:
      replicas: ${WORKERS:-2}

networks:
  edge: {external: true}
  backend: {internal: true}

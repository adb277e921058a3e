# Regular mode on the host's network, with a PostgreSQL that Compose does not run.
services:
  n8n:
    image: n8nio/n8n
    network_mode: host
    environment:
      DB_TYPE: postgresdb
      DB_POSTGRESDB_HOST: 127.0.0.1
      DB_POSTGRESDB_USER: n8n
      DB_POSTGRESDB_PASSWORD: ${DB_PASSWORD}
      QUEUE_BULL_REDIS_HOST: left-over

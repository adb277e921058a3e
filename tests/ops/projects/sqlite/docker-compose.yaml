# n8n's defaults behind a reverse proxy: SQLite on a named volume.
services:
  traefik:
    image: traefik
    ports: ["443:443"]
  n8n:
    image: docker.n8n.io/n8nio/n8n
    environment:
      - N8N_HOST=${SUBDOMAIN:-n8n}.example.com
      - N8N_PROTOCOL=https
      - WEBHOOK_URL=https://${SUBDOMAIN:-n8n}.example.com/
      - EXECUTIONS_DATA_MAX_AGE=168
    volumes:
      - n8n_data:/home/node/.n8n
      - ./files:/files

volumes:
  n8n_data:

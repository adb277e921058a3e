# n8n as most people first run it: one container, with SQLite on a named volume.
services:
  n8n:
    image: docker.n8n.io/n8nio/n8n:2.40.7
    restart: unless-stopped
    stop_grace_period: 60s
    environment:
      N8N_DIAGNOSTICS_ENABLED: "false"
      N8N_SECURE_COOKIE: "false"
    ports: ["127.0.0.1:${EDITOR_PORT}:5678"]
    volumes: ["n8n_data:/home/node/.n8n"]

  # Started by a test, to take the address that n8n had.
  bystander:
    image: docker.n8n.io/n8nio/n8n:2.40.7
    profiles: [bystander]
    entrypoint: [sleep, "3600"]
    stop_grace_period: 0s

volumes:
  n8n_data:

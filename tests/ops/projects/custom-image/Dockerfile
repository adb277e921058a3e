FROM docker.n8n.io/n8nio/n8n:2.40.7
COPY start-worker.sh /

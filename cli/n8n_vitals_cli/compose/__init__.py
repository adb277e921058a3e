"""What `n8n-vitals init` does: reads a Compose project, finds n8n in it, and describes our service."""

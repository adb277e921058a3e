"""The n8n-vitals command."""

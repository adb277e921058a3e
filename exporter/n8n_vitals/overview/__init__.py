"""Many n8n-vitals at a glance. It reads only their JSON API, and stores nothing."""

"""What n8n-vitals costs, measured against its targets. docs/performance.md has the method and the figures."""

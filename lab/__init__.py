"""A real n8n with incidents on demand: the demo, the end-to-end tests and the scorecard run on it."""

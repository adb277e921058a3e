"""The Flask app: pages, JSON API and the metrics route."""

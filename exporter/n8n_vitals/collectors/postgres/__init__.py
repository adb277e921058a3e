"""Collectors that read PostgreSQL."""

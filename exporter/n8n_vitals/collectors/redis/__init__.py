"""Collectors that read Redis."""

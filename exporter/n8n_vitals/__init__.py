"""Watches n8n from outside, through its Redis and PostgreSQL, and says what is wrong."""

__version__ = "0.3.0"

"""Reads the file of an n8n that runs on SQLite."""

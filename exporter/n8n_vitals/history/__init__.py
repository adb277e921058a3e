"""What happened, kept in SQLite and exchanged as recordings. docs/history.md describes both formats."""

"""The collectors that read n8n's tables. They work alike on PostgreSQL and SQLite, through `base.Tables`."""

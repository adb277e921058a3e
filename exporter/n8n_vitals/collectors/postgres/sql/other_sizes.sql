-- What else takes room on the server's disk. A size costs a look at each file, so many databases are not summed.
SELECT (SELECT sum(size) FROM pg_ls_waldir())::bigint AS wal_bytes,
       CASE WHEN (SELECT count(*) FROM pg_database) <= 20 THEN (
           SELECT coalesce(sum(pg_database_size(oid)), 0) FROM pg_database WHERE datname <> current_database()
       )::bigint END AS other_databases_bytes

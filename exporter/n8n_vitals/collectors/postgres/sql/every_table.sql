-- A size waits for an exclusive lock, so a table that has one, or is about to, is passed over.
SELECT substr(relname, length({table_prefix}) + 1) AS name, coalesce(pg_total_relation_size(oid), 0) AS bytes
FROM (
    SELECT c.oid, c.relname
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
    WHERE n.nspname = {schema_name} AND c.relkind = 'r' AND NOT c.relispartition
      AND starts_with(c.relname, {table_prefix}) AND NOT starts_with(c.relname, {stem})
      AND c.oid NOT IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL)
    ORDER BY c.relpages::bigint + coalesce(toast.relpages, 0) DESC
    LIMIT {limit}
) largest

-- As n8n adds them up for its cap: 2.x with indexes and TOAST, 1.x without. Sizes need no grant.
SELECT substr(c.relname, length({stem}) + 1) AS id,
       coalesce(CASE WHEN {heap_only} THEN pg_relation_size(c.oid) ELSE pg_total_relation_size(c.oid) END, 0) AS bytes,
       pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) AS written
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = {schema_name} AND starts_with(c.relname, {stem}) AND c.relkind IN ('r', 'm', 'p')

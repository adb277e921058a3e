-- Sizes need no grant, but they do wait for a table lock.
SELECT c.oid,
       greatest(0, pg_table_size(c.oid) - toast.bytes) AS heap_bytes,
       toast.bytes AS toast_bytes,
       pg_indexes_size(c.oid) AS index_bytes,
       -- A crash or a restore zeroes the counters, while the planner's estimate survives.
       CASE WHEN vacuum.at IS NULL AND pg_stat_get_last_autoanalyze_time(c.oid) IS NULL
                 AND pg_stat_get_last_analyze_time(c.oid) IS NULL
            THEN greatest(pg_stat_get_live_tuples(c.oid), c.reltuples::bigint)
            ELSE pg_stat_get_live_tuples(c.oid) END AS live_rows,
       pg_stat_get_dead_tuples(c.oid) AS dead_rows,
       pg_stat_get_live_tuples(nullif(c.reltoastrelid, 0)) AS toast_live_rows,
       pg_stat_get_dead_tuples(nullif(c.reltoastrelid, 0)) AS toast_dead_rows,
       extract(epoch FROM now() - vacuum.at)::float8 AS vacuum_age,
       current_setting('autovacuum')::bool AS server_autovacuum,
       coalesce((
           SELECT option_value::bool FROM pg_options_to_table(c.reloptions) WHERE option_name = 'autovacuum_enabled'
       ), true) AS own_autovacuum
FROM pg_class c
CROSS JOIN LATERAL (SELECT coalesce(pg_total_relation_size(nullif(c.reltoastrelid, 0)), 0) AS bytes OFFSET 0) toast
CROSS JOIN LATERAL (
    SELECT greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid)) AS at
) vacuum
WHERE c.oid = ANY ({oids}::oid[])

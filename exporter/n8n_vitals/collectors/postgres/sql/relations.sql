-- information_schema hides what we have no grant for, and pg_indexes would wait for a table lock.
SELECT c.relname::text AS name,
       c.oid,
       current_user::text AS role,
       has_schema_privilege(n.oid, 'USAGE') AS schema_usable,
       a.columns,
       a.readable,
       ARRAY(
           SELECT (SELECT string_agg(attname, ',' ORDER BY array_position(i.indkey::int2[], attnum))
                   FROM pg_attribute
                   WHERE attrelid = c.oid AND attnum = ANY (i.indkey::int2[]))
           FROM pg_index i
           WHERE i.indrelid = c.oid AND i.indisvalid AND i.indexprs IS NULL
       ) AS indexes,
       CASE WHEN has_sequence_privilege(q.oid, 'SELECT') THEN q.oid::bigint END AS sequence_oid,
       q.relname::text AS sequence_name,
       pg_has_role('pg_read_all_stats', 'USAGE') AS is_monitor
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_class q ON q.oid = (
    SELECT min(s.seqrelid)
    FROM pg_depend d
    JOIN pg_sequence s ON s.seqrelid = d.objid
    WHERE d.classid = 'pg_class'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid
)
CROSS JOIN LATERAL (
    SELECT array_agg(attname::text) AS columns,
           array_agg(attname::text) FILTER (WHERE has_column_privilege(c.oid, attnum, 'SELECT')) AS readable
    FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
) a
WHERE n.nspname = {schema} AND c.relname = ANY ({names}::name[]) AND c.relkind IN ('r', 'p')

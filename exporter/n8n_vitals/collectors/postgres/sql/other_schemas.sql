SELECT n.nspname::text AS schema, c.relname::text AS name
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname LIKE '%execution\_entity' AND c.relkind IN ('r', 'p')
ORDER BY 1, 2
LIMIT 1

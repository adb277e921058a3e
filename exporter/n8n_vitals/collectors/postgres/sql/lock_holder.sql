-- Only ACCESS EXCLUSIVE keeps a reader out. One that is still waited for does so too, and comes second.
SELECT l.pid, l.granted, c.relname::text AS table_name, a.usename::text AS user, a.application_name
FROM pg_locks l
JOIN pg_class c ON c.oid = l.relation
LEFT JOIN pg_stat_activity a USING (pid)
WHERE l.mode = 'AccessExclusiveLock'
  AND l.relation = ANY ({oids}::oid[])
  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND l.pid IS NOT NULL
ORDER BY l.granted DESC, l.pid
LIMIT 1

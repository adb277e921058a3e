-- A wait for a row is a wait for a transaction; the table shows in the waiter's tuple lock.
WITH locks AS MATERIALIZED (
    SELECT pid, granted, relation, database FROM pg_locks WHERE NOT granted OR locktype = 'tuple'
)
SELECT waiter.pid,
       pg_blocking_pids(waiter.pid) AS blocked_by,
       (SELECT c.relname::text
        FROM locks l
        JOIN pg_class c ON c.oid = l.relation
        WHERE l.pid = waiter.pid AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
        ORDER BY l.granted
        LIMIT 1) AS table_name
FROM (
    SELECT pid
    FROM locks
    LEFT JOIN pg_stat_activity USING (pid)
    WHERE NOT granted AND pid IS NOT NULL
    ORDER BY datname = current_database() DESC, query_start
    LIMIT {limit}
) waiter

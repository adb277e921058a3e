-- Includes background processes, which can hold locks. Without pg_monitor, other roles' rows show only
-- their pid, user, database and application name. Of a statement, only a known first word leaves the server.
SELECT pid,
       coalesce(usename::text, '') AS user,
       coalesce(nullif(application_name, ''), nullif(backend_type, 'client backend'), '') AS application_name,
       coalesce(host(client_addr), CASE client_port WHEN -1 THEN 'local' END, '') AS client_address,
       coalesce(datname::text, '') AS database,
       coalesce(backend_type = 'client backend', usesysid IS NOT NULL AND datid IS NOT NULL) AS is_client,
       coalesce(nullif(state, 'disabled'), 'unknown') AS state,
       abs(round(extract(epoch FROM
           clock_timestamp() - CASE state WHEN 'active' THEN query_start ELSE state_change END
       )::numeric, 3))::float8 AS state_seconds,
       abs(round(extract(epoch FROM clock_timestamp() - xact_start)::numeric, 3))::float8 AS transaction_seconds,
       wait_event_type = 'Lock' AS waits_for_lock,
       backend_xmin IS NOT NULL OR backend_xid IS NOT NULL AS holds_snapshot,
       -- A Postgres Trigger node's session. n8n leaves it open when it unpublishes the workflow.
       CASE WHEN state = 'idle' AND query LIKE 'LISTEN %' THEN 'listening'
            WHEN state = 'idle' AND (query LIKE 'UNLISTEN %' AND query NOT LIKE 'UNLISTEN *%'
                                     OR query LIKE 'DROP TRIGGER IF EXISTS %n8n\_trigger%') THEN 'abandoned'
       END AS listener,
       round(extract(epoch FROM clock_timestamp() - backend_start)::numeric)::float8 AS age_seconds,
       -- Another database's statement may be in another encoding, on which text functions fail.
       CASE WHEN state <> 'idle' AND datname = current_database() THEN (
           SELECT word
           FROM upper(substring(left(query, 40) FROM '^\s*(?:autovacuum: )?([A-Za-z]+)')) word
           WHERE word IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE', 'MERGE', 'WITH', 'BEGIN', 'START', 'COMMIT',
                          'ROLLBACK', 'LOCK', 'ALTER', 'CREATE', 'DROP', 'TRUNCATE', 'VACUUM', 'ANALYZE',
                          'REINDEX', 'CLUSTER', 'COPY', 'SET', 'CALL', 'DO', 'REFRESH', 'DECLARE', 'FETCH')
       ) END AS verb
FROM pg_stat_activity
WHERE datid IS NOT NULL

SELECT usename::text AS user,
       application_name,
       coalesce(host(client_addr), 'local') AS client_address,
       datname::text AS database,
       NULL AS listener,
       pid,
       state,
       abs(round(extract(epoch FROM clock_timestamp() - state_change)::numeric, 3))::float8 AS state_seconds
FROM pg_stat_activity
WHERE usename = {n8n_user} AND datname = current_database() AND backend_type = 'client backend'
  AND state <> 'disabled'

SELECT pg_backend_pid() AS pid,
       extract(epoch FROM pg_postmaster_start_time())::float8 AS started,
       extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())::float8 AS uptime_seconds,
       current_user::text AS role,
       d.datname::text AS database,
       n8n.name AS n8n_user,
       told.name IS NULL AS n8n_user_guessed,
       current_setting('max_connections')::int AS max_connections,
       current_setting('superuser_reserved_connections')::int
           + coalesce(current_setting('reserved_connections', true)::int, 0) AS reserved,
       -- Neither limit applies to a superuser.
       CASE WHEN d.datconnlimit >= 0 AND r.rolsuper IS NOT TRUE THEN d.datconnlimit END AS database_limit,
       CASE WHEN r.rolconnlimit >= 0 AND NOT r.rolsuper THEN r.rolconnlimit END AS role_limit,
       current_setting('track_activities')::bool AS tracks_states,
       pg_has_role('pg_read_all_stats', 'USAGE') AS sees_all,
       coalesce(pg_has_role(r.oid, 'USAGE'), false) AS sees_n8n
FROM pg_database d
-- A login is not always a role's name: a pooler may map it to another, or take `role.tenant` or `role@server`.
CROSS JOIN (
    SELECT coalesce(CASE WHEN {shares_login} THEN session_user::text END, (
        SELECT rolname::text FROM pg_roles
        WHERE rolname::text IN ({n8n_user}::text, regexp_replace({n8n_user}::text, '[.@][^.@]*$', ''))
        ORDER BY length(rolname) DESC
        LIMIT 1
    )) AS name
) told
CROSS JOIN LATERAL (
    SELECT coalesce(told.name, (
        SELECT pg_get_userbyid(c.relowner)::text
        FROM pg_class c
        JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = {schema} AND c.relname = {table}
    )) AS name
) n8n
LEFT JOIN pg_roles r ON r.rolname = n8n.name
WHERE d.datname = current_database()

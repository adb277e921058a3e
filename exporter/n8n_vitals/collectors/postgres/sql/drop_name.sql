-- A pooler announces a made-up pid. It would leave our name on server connections that n8n, which sets no
-- name of its own, uses next.
SELECT set_config('application_name', '', false) WHERE pg_backend_pid() <> {announced_pid}

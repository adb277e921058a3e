SELECT id, workflow_id, stopped
FROM waits
WHERE wait_till > unixepoch('2999-01-01') AND mode <> 'manual'
ORDER BY id DESC
LIMIT {limit}

SELECT id, workflow_id, status, mode, NULL AS created, started, stopped, wait_till
FROM waits
WHERE wait_till < unixepoch('now', 'subsec') - {late_seconds}
ORDER BY wait_till
LIMIT {limit}

SELECT workflow_id, mode, count(*) AS count, sum(wait_till < unixepoch('now', 'subsec') - {late_seconds}) AS overdue
FROM (SELECT * FROM waits ORDER BY wait_till LIMIT {limit})
GROUP BY workflow_id, mode

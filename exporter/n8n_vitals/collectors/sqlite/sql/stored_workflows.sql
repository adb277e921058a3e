SELECT workflow_id AS id, max(started) FILTER (WHERE mode <> 'manual') AS started
FROM main.runs
WHERE workflow_id > {after}
GROUP BY 1
ORDER BY 1
LIMIT {limit}

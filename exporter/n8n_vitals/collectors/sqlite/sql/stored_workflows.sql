SELECT DISTINCT workflow_id AS id FROM main.runs ORDER BY 1 LIMIT {limit}

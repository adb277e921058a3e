-- As n8n adds them up for its cap: every page of the table, and none of its indexes.
SELECT substr(t.name, length({stem}) + 1) AS id, sum(page.pgsize) AS bytes, sum(page.payload) AS written
FROM n8n.sqlite_schema t
CROSS JOIN dbstat('n8n') page ON page.name = t.name
WHERE t.type = 'table' AND substr(t.name, 1, length({stem})) = {stem}
GROUP BY t.name

SELECT w.id, {published} IS NOT NULL AS published, left(w.settings::text, 10000) AS settings
FROM {workflow_entity} w
WHERE w.id = ANY ({ids}::text[])

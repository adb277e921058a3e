SELECT w.id, coalesce(rtrim({published}::text), rtrim({version}::text)) AS version
FROM {workflow_entity} w
WHERE w.id = ANY ({ids}::text[]) AND ({active})
ORDER BY 1

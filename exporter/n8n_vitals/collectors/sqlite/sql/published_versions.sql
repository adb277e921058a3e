SELECT w.id, coalesce({published}, {version}) AS version
FROM {workflow_entity} w
WHERE w.id IN (SELECT value FROM json_each({ids})) AND ({active})
ORDER BY 1

SELECT w.id, {published} IS NOT NULL AS "published:bool", substr(w.settings, 1, 10000) AS settings
FROM {workflow_entity} w
WHERE w.id IN (SELECT value FROM json_each({ids}))

SELECT id, status, unixepoch("stoppedAt", 'subsec') AS stopped
FROM {execution_entity}
WHERE id IN (SELECT value FROM json_each({ids})) AND +"deletedAt" IS NULL

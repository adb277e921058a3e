SELECT unixepoch(min("stoppedAt"), 'subsec') AS stopped
FROM {execution_entity}
WHERE "stoppedAt" IS NOT NULL AND "deletedAt" IS NULL

SELECT extract(epoch FROM min("stoppedAt"))::float8 AS stopped
FROM {execution_entity}
WHERE "stoppedAt" IS NOT NULL AND "deletedAt" IS NULL

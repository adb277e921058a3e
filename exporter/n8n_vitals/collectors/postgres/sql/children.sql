-- An unsaved sub-workflow is deleted with the status `running`.
SELECT id, status, extract(epoch FROM "stoppedAt")::float8 AS stopped
FROM {execution_entity}
WHERE id = ANY ({ids}::bigint[]) AND "deletedAt" IS NULL

-- Without the `+`, the planner would take the "deletedAt" index and sort the whole table.
SELECT e.id,
       e."workflowId" AS workflow_id,
       e.status,
       e.mode,
       unixepoch({created}, 'subsec') AS created,
       unixepoch(e."startedAt", 'subsec') AS started,
       unixepoch(e."stoppedAt", 'subsec') AS stopped,
       {stored_at} = 'db' AS "in_database:bool",
       (SELECT payload_bytes FROM ({sizes})) AS payload_bytes,
       coalesce((SELECT stored_bytes FROM ({sizes})), {json_size}) AS stored_bytes
FROM {execution_entity} e
WHERE e."stoppedAt" BETWEEN datetime({since}, 'unixepoch', 'subsec') AND datetime({until}, 'unixepoch', 'subsec')
  AND unixepoch(e."stoppedAt") IS NOT NULL AND +e."deletedAt" IS NULL
ORDER BY e."stoppedAt" DESC
LIMIT {limit}

-- n8n writes the year 3000 for a wait without a time. `|| ''` keeps the planner to the index on "waitTill".
SELECT id, "workflowId" AS workflow_id, extract(epoch FROM "stoppedAt")::float8 AS stopped
FROM {execution_entity}
WHERE "waitTill" > '2999-01-01' AND "deletedAt" IS NULL AND status || '' = 'waiting' AND mode <> 'manual'
ORDER BY "waitTill" DESC
LIMIT {limit}

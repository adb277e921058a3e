-- `|| ''` keeps the planner from choosing the index that starts with "workflowId" and status.
SELECT id,
       "workflowId" AS workflow_id,
       status,
       mode,
       NULL::float8 AS created,
       extract(epoch FROM "startedAt")::float8 AS started,
       extract(epoch FROM "stoppedAt")::float8 AS stopped,
       extract(epoch FROM "waitTill")::float8 AS wait_till
FROM {execution_entity}
WHERE "waitTill" < now() - make_interval(secs => {late_seconds}) AND "deletedAt" IS NULL
  AND status || '' = 'waiting'
ORDER BY "waitTill"
LIMIT {limit}

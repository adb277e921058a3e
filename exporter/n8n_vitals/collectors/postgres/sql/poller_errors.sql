SELECT "workflowId" AS workflow_id,
       "nodeId" AS node_id,
       "consecutiveErrors" AS errors,
       extract(epoch FROM "backoffUntil")::float8 AS until
FROM {poller_state}
WHERE "consecutiveErrors" > 0
LIMIT {limit}

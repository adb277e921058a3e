SELECT "workflowId" AS workflow_id,
       "nodeId" AS node_id,
       "consecutiveErrors" AS errors,
       unixepoch("backoffUntil", 'subsec') AS until
FROM {poller_state}
WHERE "consecutiveErrors" > 0
LIMIT {limit}

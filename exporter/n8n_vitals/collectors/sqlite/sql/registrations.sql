SELECT "workflowId" AS workflow_id, node, group_concat(method, ',') AS methods
FROM {webhook_entity}
GROUP BY 1, 2
LIMIT {limit}

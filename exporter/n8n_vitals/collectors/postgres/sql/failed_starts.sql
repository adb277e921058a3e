-- A row of another version is about to be replaced.
SELECT s."workflowId" AS workflow_id,
       s."nodeId" AS node_id,
       left(s."errorMessage", 500) AS message,
       extract(epoch FROM s."updatedAt")::float8 AS since
FROM {workflow_publication_trigger_status} s
JOIN {workflow_entity} w ON w.id = s."workflowId" AND w."activeVersionId" = s."versionId"
WHERE s.status = 'failed'
ORDER BY 1, 2
LIMIT {limit}

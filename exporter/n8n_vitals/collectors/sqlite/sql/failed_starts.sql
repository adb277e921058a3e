-- A row of another version is about to be replaced.
SELECT s."workflowId" AS workflow_id,
       s."nodeId" AS node_id,
       substr(s."errorMessage", 1, 500) AS message,
       unixepoch(s."updatedAt", 'subsec') AS since
FROM {workflow_publication_trigger_status} s
JOIN {workflow_entity} w ON w.id = s."workflowId" AND w."activeVersionId" = s."versionId"
WHERE s.status = 'failed'
ORDER BY 1, 2
LIMIT {limit}

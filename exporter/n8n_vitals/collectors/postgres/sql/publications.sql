-- Activating a workflow leaves its "updatedAt" as it was, so only this table knows since when it is due.
SELECT "workflowId" AS id, extract(epoch FROM max("createdAt"))::float8 AS published
FROM {workflow_publish_history}
WHERE "workflowId" = ANY ({ids}::text[])
GROUP BY 1

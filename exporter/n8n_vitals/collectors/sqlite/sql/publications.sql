-- Activating a workflow leaves its "updatedAt" as it was, so only this table knows since when it is due.
SELECT "workflowId" AS id, unixepoch(max("createdAt"), 'subsec') AS published
FROM {workflow_publish_history}
WHERE "workflowId" IN (SELECT value FROM json_each({ids}))
GROUP BY 1

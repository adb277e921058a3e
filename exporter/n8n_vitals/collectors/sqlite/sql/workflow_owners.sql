SELECT "workflowId" AS id, "projectId" AS project
FROM {shared_workflow}
WHERE role = 'workflow:owner' AND "workflowId" IN (SELECT value FROM json_each({ids}))

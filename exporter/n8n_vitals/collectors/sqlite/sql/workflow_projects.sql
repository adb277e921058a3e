SELECT link."workflowId" AS workflow_id, project.name, project.type
FROM {shared_workflow} link
JOIN {project} project ON project.id = link."projectId"
WHERE link.role = 'workflow:owner'
LIMIT {limit}

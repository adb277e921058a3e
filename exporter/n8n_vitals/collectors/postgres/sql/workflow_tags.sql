SELECT link."workflowId" AS workflow_id, tag.name
FROM {workflows_tags} link
JOIN {tag_entity} tag ON tag.id = link."tagId"
LIMIT {limit}

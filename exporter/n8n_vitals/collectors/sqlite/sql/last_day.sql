SELECT e."workflowId" AS workflow_id,
       count(*) AS count,
       sum(coalesce((SELECT stored_bytes FROM ({sizes})), {json_size})) AS stored_bytes
FROM {ids} sampled
CROSS JOIN {execution_entity} e ON e.id = sampled.value
WHERE +e."stoppedAt" > datetime('now', '-24 hours') AND +e."deletedAt" IS NULL
GROUP BY 1

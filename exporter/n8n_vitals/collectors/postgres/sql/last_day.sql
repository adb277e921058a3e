SELECT e."workflowId" AS workflow_id,
       count(*) AS count,
       sum(coalesce(sizes.stored_bytes, {json_size}))::bigint AS stored_bytes
FROM {ids} sampled (id)
CROSS JOIN LATERAL (SELECT * FROM {execution_entity} WHERE id = sampled.id LIMIT 1) e
LEFT JOIN LATERAL ({sizes}) sizes ON true
WHERE e."stoppedAt" > now() - interval '24 hours' AND e."deletedAt" IS NULL
GROUP BY 1

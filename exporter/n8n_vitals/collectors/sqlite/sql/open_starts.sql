-- The attempts to start a published workflow's triggers that have not come to any result for them.
SELECT o."workflowId" AS workflow_id,
       o.status,
       unixepoch(o."createdAt", 'subsec') AS since,
       unixepoch('subsec') - unixepoch(o."updatedAt", 'subsec') AS age
FROM {workflow_publication_outbox} o
JOIN {workflow_entity} w ON w.id = o."workflowId" AND w."activeVersionId" = o."publishedVersionId"
WHERE o.id > (SELECT max(id) FROM {workflow_publication_outbox}) - {rows}
  AND (o.status IN ('pending', 'in_progress') OR o.status = 'failed' AND NOT EXISTS (
          SELECT 1
          FROM {workflow_publication_trigger_status} s
          WHERE s."workflowId" = o."workflowId" AND s."updatedAt" >= o."createdAt"
      ))
ORDER BY o.id
LIMIT {limit}

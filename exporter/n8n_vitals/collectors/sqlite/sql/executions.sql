SELECT e.id,
       e."workflowId" AS workflow_id,
       e.status,
       e.mode,
       unixepoch({created}, 'subsec') AS created,
       unixepoch(e."startedAt", 'subsec') AS started,
       unixepoch(e."stoppedAt", 'subsec') AS stopped,
       e."deletedAt" IS NOT NULL AS "deleted:bool",
       unixepoch(e."deletedAt", 'subsec') AS deleted_at,
       {stored_at} = 'db' AS "in_database:bool",
       coalesce((SELECT payload_bytes FROM ({sizes})), nullif({json_size}, 0)) AS payload_bytes,
       coalesce((SELECT stored_bytes FROM ({sizes})), {json_size}) AS stored_bytes
FROM (
    SELECT value AS id FROM json_each({ids})
    UNION ALL
    SELECT * FROM (SELECT id FROM {execution_entity} WHERE id > {top} ORDER BY id LIMIT {limit})
) wanted
CROSS JOIN {execution_entity} e ON e.id = wanted.id

SELECT e.id,
       e."workflowId" AS workflow_id,
       e.status,
       e.mode,
       extract(epoch FROM {created})::float8 AS created,
       extract(epoch FROM e."startedAt")::float8 AS started,
       extract(epoch FROM e."stoppedAt")::float8 AS stopped,
       e."deletedAt" IS NOT NULL AS deleted,
       extract(epoch FROM e."deletedAt")::float8 AS deleted_at,
       {stored_at} = 'db' AS in_database,
       coalesce(sizes.payload_bytes, nullif({json_size}, 0)) AS payload_bytes,
       coalesce(sizes.stored_bytes, {json_size}) AS stored_bytes
FROM (
    SELECT * FROM {execution_entity} WHERE id = ANY ({ids}::bigint[])
    UNION ALL
    (SELECT * FROM {execution_entity} WHERE id > {top} ORDER BY id LIMIT {limit})
) e
LEFT JOIN LATERAL ({sizes}) sizes ON true

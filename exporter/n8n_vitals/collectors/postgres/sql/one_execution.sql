SELECT e.id,
       e."workflowId" AS workflow_id,
       e.status,
       e.mode,
       extract(epoch FROM {created})::float8 AS created,
       extract(epoch FROM e."startedAt")::float8 AS started,
       extract(epoch FROM e."stoppedAt")::float8 AS stopped,
       e."deletedAt" IS NOT NULL AS deleted,
       {stored_at} = 'db' AS in_database,
       {retry_of}::text AS retry_of,
       {retried_as}::text AS retried_as,
       sizes.payload_bytes
FROM {execution_entity} e
LEFT JOIN LATERAL ({sizes}) sizes ON true
WHERE e.id = {id}::bigint

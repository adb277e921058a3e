-- Without the test of "deletedAt", the index on "stoppedAt" does not apply.
SELECT e.id,
       e."workflowId" AS workflow_id,
       e.status,
       e.mode,
       extract(epoch FROM {created})::float8 AS created,
       extract(epoch FROM e."startedAt")::float8 AS started,
       extract(epoch FROM e."stoppedAt")::float8 AS stopped,
       {stored_at} = 'db' AS in_database,
       sizes.payload_bytes,
       coalesce(sizes.stored_bytes, {json_size}) AS stored_bytes
FROM (
    SELECT * FROM {execution_entity}
    WHERE "stoppedAt" BETWEEN to_timestamp({since}) AND to_timestamp({until}) AND "deletedAt" IS NULL
    ORDER BY "stoppedAt" DESC
    LIMIT {limit}
) e
LEFT JOIN LATERAL ({sizes}) sizes ON true
ORDER BY e."stoppedAt" DESC

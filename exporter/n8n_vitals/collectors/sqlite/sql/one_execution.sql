SELECT e.id,
       e."workflowId" AS workflow_id,
       e.status,
       e.mode,
       unixepoch({created}, 'subsec') AS created,
       unixepoch(e."startedAt", 'subsec') AS started,
       unixepoch(e."stoppedAt", 'subsec') AS stopped,
       e."deletedAt" IS NOT NULL AS "deleted:bool",
       {stored_at} = 'db' AS "in_database:bool",
       {retry_of} AS retry_of,
       {retried_as} AS retried_as,
       (SELECT payload_bytes FROM ({sizes})) AS payload_bytes
FROM {execution_entity} e
WHERE e.id = {id}

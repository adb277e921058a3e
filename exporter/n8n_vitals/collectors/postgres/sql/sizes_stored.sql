-- Both functions read a TOASTed value's size from its pointer, without fetching it.
SELECT octet_length(d.data)::bigint AS payload_bytes,
       pg_column_size(d.data)::bigint + pg_column_size(d."workflowData") AS stored_bytes
FROM {execution_data} d
WHERE d."executionId" = e.id AND (e.status NOT IN ('new', 'running') OR e."deletedAt" IS NOT NULL)
LIMIT 1

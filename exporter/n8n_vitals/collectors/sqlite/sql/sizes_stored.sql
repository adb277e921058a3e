-- octet_length reads a value's size from the row's header, without fetching the value.
SELECT octet_length(d.data) AS payload_bytes, octet_length(d.data) + octet_length(d."workflowData") AS stored_bytes
FROM {execution_data} d
WHERE d."executionId" = e.id AND (e.status NOT IN ('new', 'running') OR e."deletedAt" IS NOT NULL)

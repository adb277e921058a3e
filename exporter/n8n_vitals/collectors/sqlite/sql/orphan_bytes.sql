iif(t."sourceType" = 'execution' AND NOT EXISTS (SELECT 1 FROM {execution_entity} e WHERE e.id = t."sourceId"),
    octet_length(t.data), 0)

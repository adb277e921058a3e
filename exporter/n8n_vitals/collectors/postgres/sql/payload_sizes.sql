SELECT id,
       payload_bytes,
       octet_length(definition) AS definition_bytes,
       CASE WHEN octet_length(definition) <= {max_definition} THEN hashtextextended(definition, 0) END AS digest
FROM (
    SELECT "executionId" AS id,
           octet_length(data) AS payload_bytes,
           CASE WHEN pg_column_size("workflowData") <= {max_definition} THEN "workflowData"::text END AS definition
    FROM {execution_data}
    WHERE "executionId" = ANY ({ids}::bigint[]) AND octet_length(data) <= {max_payload}
    OFFSET 0
) sized

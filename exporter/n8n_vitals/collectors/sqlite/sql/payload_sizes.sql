SELECT "executionId" AS id,
       octet_length(data) AS payload_bytes,
       octet_length("workflowData") AS definition_bytes,
       CASE WHEN octet_length("workflowData") <= {max_definition} THEN "workflowData" END AS "digest:hash"
FROM {execution_data}
WHERE "executionId" IN (SELECT value FROM json_each({ids})) AND octet_length(data) <= {max_payload}

SELECT "executionId" AS id,
       data,
       CASE WHEN "executionId" IN (SELECT value FROM json_each({define}))
                 AND octet_length("workflowData") <= {max_definition} THEN "workflowData" END AS definition
FROM {execution_data}
WHERE "executionId" IN (SELECT value FROM json_each({ids})) AND octet_length(data) <= {max_payload}

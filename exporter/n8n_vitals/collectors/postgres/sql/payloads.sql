SELECT "executionId" AS id,
       data,
       CASE WHEN "executionId" = ANY ({define}::bigint[]) THEN left("workflowData"::text, {max_definition}) END
           AS definition
FROM {execution_data}
WHERE "executionId" = ANY ({ids}::bigint[]) AND octet_length(data) <= {max_payload}

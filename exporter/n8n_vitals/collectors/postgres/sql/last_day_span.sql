WITH day AS NOT MATERIALIZED (
    SELECT id, "stoppedAt" FROM {execution_entity} WHERE "stoppedAt" > now() - interval '24 hours' AND "deletedAt" IS NULL
), earliest AS MATERIALIZED (
    SELECT id FROM day ORDER BY "stoppedAt" LIMIT {limit}
)
SELECT ARRAY(SELECT id FROM earliest) AS earliest, min(id) AS low, max(id) AS high
FROM (SELECT id FROM earliest UNION ALL (SELECT id FROM day ORDER BY "stoppedAt" DESC LIMIT {limit})) ends

-- Hops through the index ("workflowId", "startedAt") from one workflow to the next.
WITH RECURSIVE hops (id) AS (
    SELECT ''::text COLLATE "default"
    UNION ALL
    SELECT (SELECT "workflowId"::text
            FROM {execution_entity}
            WHERE "workflowId" > hops.id AND "startedAt" IS NOT NULL AND "deletedAt" IS NULL
            ORDER BY "workflowId", "startedAt"
            LIMIT 1)
    FROM hops
    WHERE hops.id IS NOT NULL
)
SELECT id FROM hops WHERE id <> '' LIMIT {limit}

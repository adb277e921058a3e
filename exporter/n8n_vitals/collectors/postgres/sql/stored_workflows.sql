-- Hops through the index ("workflowId", "startedAt") from one workflow to the next.
WITH RECURSIVE hops (id) AS (
    SELECT {after}::text COLLATE "default"
    UNION ALL
    SELECT (SELECT "workflowId"::text
            FROM {execution_entity}
            WHERE "workflowId" > hops.id AND "startedAt" IS NOT NULL AND "deletedAt" IS NULL
            ORDER BY "workflowId", "startedAt"
            LIMIT 1)
    FROM hops
    WHERE hops.id IS NOT NULL
)
SELECT id,
       (SELECT extract(epoch FROM "startedAt")::float8
        FROM (SELECT "startedAt", mode
              FROM {execution_entity}
              WHERE "workflowId" = hops.id AND "startedAt" < '3000-01-01' AND "deletedAt" IS NULL
              ORDER BY "startedAt" DESC
              LIMIT 200) latest
        WHERE mode <> 'manual'
        LIMIT 1) AS started
FROM hops
WHERE id <> {after}
LIMIT {limit}

-- Hops through the index ("workflowId", status, id) from one workflow to the next. BETWEEN in place of =
-- keeps `status` in the sort order, so that no other index can serve the probe.
WITH RECURSIVE hops (workflow_id) AS (
    SELECT {after}::text COLLATE "default"
    UNION ALL
    SELECT (SELECT "workflowId"::text
            FROM {execution_entity}
            WHERE "workflowId" > workflow_id AND "deletedAt" IS NULL
            ORDER BY "workflowId"
            LIMIT 1)
    FROM hops
    WHERE workflow_id IS NOT NULL
), workflows AS MATERIALIZED (
    SELECT workflow_id FROM hops WHERE workflow_id <> {after} LIMIT {workflows}
)
SELECT count(*) AS workflows,
       max(workflow_id) AS last_workflow,
       ARRAY(SELECT e.id
             FROM workflows
             CROSS JOIN unnest({statuses}::text[]) wanted
             CROSS JOIN LATERAL (
                 SELECT id
                 FROM {execution_entity}
                 WHERE "workflowId" = workflow_id AND status BETWEEN wanted AND wanted AND "deletedAt" IS NULL
                 ORDER BY status, id
                 LIMIT {each}
             ) e
             LIMIT {limit}) AS ids
FROM workflows

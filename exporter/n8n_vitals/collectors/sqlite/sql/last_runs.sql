-- Newest first. SQLite has no index by workflow, so only the newest rows are looked through.
SELECT workflow_id, status, mode, stopped
FROM (
    SELECT "workflowId" AS workflow_id, status, mode,
           unixepoch(coalesce("stoppedAt", "startedAt"), 'subsec') AS stopped,
           row_number() OVER (PARTITION BY "workflowId" ORDER BY "startedAt" DESC) AS place
    FROM (
        SELECT "workflowId", status, mode, "startedAt", "stoppedAt", "deletedAt"
        FROM {execution_entity}
        ORDER BY id DESC
        LIMIT {rows}
    )
    WHERE "workflowId" IN (SELECT value FROM json_each({ids})) AND "startedAt" IS NOT NULL AND "deletedAt" IS NULL
      AND mode IN ('trigger', 'webhook', 'integrated', 'error')
)
WHERE place <= {each}
ORDER BY workflow_id, place

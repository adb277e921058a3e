-- No index has the executions that never started, so only the newest rows are looked through.
SELECT id, workflow_id, status, mode, created, NULL AS started, stopped
FROM (
    SELECT id, "workflowId" AS workflow_id, status, mode,
           unixepoch("createdAt", 'subsec') AS created,
           unixepoch("stoppedAt", 'subsec') AS stopped,
           row_number() OVER (PARTITION BY "workflowId" ORDER BY id DESC) AS place
    FROM (
        SELECT id, "workflowId", status, mode, "createdAt", "startedAt", "stoppedAt"
        FROM {execution_entity}
        ORDER BY id DESC
        LIMIT {rows}
    ) newest
    WHERE status = 'error' AND mode = 'trigger' AND "startedAt" IS NULL
) errors
WHERE place <= {each}

-- Newest first. Someone may have tried the workflow by hand since.
SELECT workflow_id, run.status, run.mode,
       extract(epoch FROM coalesce(run."stoppedAt", run."startedAt"))::float8 AS stopped
FROM unnest({ids}::text[]) workflow_id
CROSS JOIN LATERAL (
    SELECT *
    FROM (
        SELECT status, mode, "startedAt", "stoppedAt"
        FROM {execution_entity}
        WHERE "workflowId" = workflow_id AND "startedAt" IS NOT NULL AND "deletedAt" IS NULL
        ORDER BY "startedAt" DESC
        LIMIT 30
    ) latest
    WHERE mode IN ('trigger', 'webhook', 'integrated', 'error')
    ORDER BY "startedAt" DESC
    LIMIT {each}
) run
ORDER BY 1, run."startedAt" DESC

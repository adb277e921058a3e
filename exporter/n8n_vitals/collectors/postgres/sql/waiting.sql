SELECT "workflowId" AS workflow_id,
       mode,
       count(*) AS count,
       count(*) FILTER (WHERE "waitTill" < now() - make_interval(secs => {late_seconds})) AS overdue
FROM (
    SELECT "workflowId", mode, status, "waitTill"
    FROM {execution_entity}
    WHERE "waitTill" IS NOT NULL AND "deletedAt" IS NULL AND status || '' = 'waiting'
    ORDER BY "waitTill"
    LIMIT {limit}
) soonest
GROUP BY "workflowId", mode

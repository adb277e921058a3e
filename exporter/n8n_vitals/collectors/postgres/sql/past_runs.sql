-- For each moment the last finished run that had started by then, and how many others overlapped it.
WITH runs AS NOT MATERIALIZED (
    SELECT id, status, mode, {created} AS created, "startedAt" AS started, "stoppedAt" AS stopped
    FROM {execution_entity} e
    WHERE "workflowId" = {workflow} AND "startedAt" > 'epoch' AND "startedAt" < '3000-01-01' AND "deletedAt" IS NULL
      AND isfinite("stoppedAt") IS NOT FALSE
), chosen AS MATERIALIZED (
    SELECT DISTINCT run.*
    FROM unnest({moments}::float8[]) moment
    CROSS JOIN LATERAL (
        SELECT *
        FROM (SELECT * FROM runs WHERE started <= to_timestamp(moment + 0.0005) ORDER BY started DESC LIMIT 500) near
        WHERE status IN ('success', 'error') AND stopped IS NOT NULL AND mode <> 'manual'
        LIMIT 1
    ) run
)
SELECT id,
       {workflow}::text AS workflow_id,
       status,
       mode,
       extract(epoch FROM created)::float8 AS created,
       extract(epoch FROM started)::float8 AS started,
       extract(epoch FROM stopped)::float8 AS stopped,
       1 + (
           SELECT coalesce(sum(greatest(0, extract(epoch FROM
                      least(other.stopped, run.stopped) - greatest(other.started, run.started)))), 0)
           FROM (
               (SELECT * FROM runs WHERE started <= run.started ORDER BY started DESC LIMIT 200)
               UNION ALL
               (SELECT * FROM runs WHERE started > run.started AND started < run.stopped ORDER BY started LIMIT 200)
           ) other
           WHERE other.id <> run.id AND other.status NOT IN ('waiting', 'crashed')
       )::float8 / greatest(0.001, extract(epoch FROM stopped - started)::float8) AS concurrency
FROM chosen run
ORDER BY run.started

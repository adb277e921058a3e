-- For each moment the last finished run that had started by then, and how many others overlapped it.
SELECT id, workflow_id, status, mode, created, started, stopped,
       1 + (
           SELECT total(max(0, min(other.stopped, run.stopped) - max(other.started, run.started)))
           FROM (
               SELECT * FROM (SELECT * FROM main.runs WHERE workflow_id = {workflow} AND started <= run.started
                              ORDER BY started DESC LIMIT 200)
               UNION ALL
               SELECT * FROM (SELECT * FROM main.runs
                              WHERE workflow_id = {workflow} AND started > run.started AND started < run.stopped
                              ORDER BY started LIMIT 200)
           ) other
           WHERE other.id <> run.id AND other.status NOT IN ('waiting', 'crashed')
       ) / max(0.001, stopped - started) AS concurrency
FROM main.runs run
WHERE workflow_id = {workflow} AND (started, id) IN (
    SELECT near.started, near.id
    FROM json_each({moments}) moment
    CROSS JOIN main.runs near ON near.workflow_id = {workflow} AND (near.started, near.id) = (
        SELECT started, id
        FROM main.runs
        WHERE workflow_id = {workflow} AND started <= moment.value + 0.0005
          AND status IN ('success', 'error') AND stopped IS NOT NULL AND mode <> 'manual'
        ORDER BY started DESC
        LIMIT 1
    )
)
ORDER BY started

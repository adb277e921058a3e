-- n8n writes a row for a run's outcome (type 2 or 3), and then one for its milliseconds (type 1).
-- The last row that we read is looked up, since ids start again at 1 whenever n8n has emptied the table.
SELECT r.id,
       m."workflowId" AS workflow_id,
       r.outcome = 2 AS "succeeded:bool",
       r.value / 1000.0 AS seconds,
       r.stopped
FROM (
    SELECT *, lag(type) OVER (PARTITION BY "metaId" ORDER BY id) AS outcome
    FROM (
        SELECT id, "metaId", type, value, unixepoch("timestamp") AS stopped
        FROM {insights_raw}
        WHERE id > coalesce((SELECT id FROM {insights_raw}
                             WHERE id = {last_id} AND unixepoch("timestamp") = {last_stopped}), 0)
        ORDER BY id DESC
        LIMIT {limit}
    )
    WHERE type IN (1, 2, 3)
) r
LEFT JOIN {insights_metadata} m ON m."metaId" = r."metaId"
WHERE r.type = 1 AND r.outcome IN (2, 3) AND r.stopped IS NOT NULL AND typeof(r.value) = 'integer'
ORDER BY r.id

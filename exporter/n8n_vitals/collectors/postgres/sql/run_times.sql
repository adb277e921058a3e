-- n8n writes a row for a run's outcome (type 2 or 3), and then one for its milliseconds (type 1).
-- The last row that we read is looked up, since a restore takes ids back.
SELECT r.id,
       m."workflowId" AS workflow_id,
       r.outcome = 2 AS succeeded,
       (r.value / 1000.0)::float8 AS seconds,
       extract(epoch FROM r."timestamp")::float8 AS stopped
FROM (
    SELECT *, lag(type) OVER (PARTITION BY "metaId" ORDER BY id) AS outcome
    FROM (
        SELECT id, "metaId", type, value, "timestamp"
        FROM {insights_raw}
        WHERE id > coalesce((SELECT id FROM {insights_raw}
                             WHERE id = {last_id} AND extract(epoch FROM "timestamp")::float8 = {last_stopped}), 0)
        ORDER BY id DESC
        LIMIT {limit}
    ) newest
    WHERE type IN (1, 2, 3)
) r
LEFT JOIN LATERAL (SELECT "workflowId" FROM {insights_metadata} WHERE "metaId" = r."metaId" LIMIT 1) m ON true
WHERE r.type = 1 AND r.outcome IN (2, 3) AND isfinite(r."timestamp")
ORDER BY r.id

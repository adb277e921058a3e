-- When the run stopped that pushed the oldest prunable one past the limit; no row if none has. Counted in the
-- index, since unsaved runs use up ids without counting. Past the cap on counting, ids stand in for the rest.
SELECT extract(epoch FROM greatest(
           "stoppedAt",
           CASE WHEN {beyond_cap} THEN (
               SELECT coalesce("startedAt", now()) FROM {execution_entity} WHERE id >= {prunable_id}::bigint + {limit}
               ORDER BY id LIMIT 1
           ) END
       ))::float8 AS stamp
FROM (
    SELECT "stoppedAt"
    FROM {execution_entity}
    WHERE "stoppedAt" >= to_timestamp({since}) AND "deletedAt" IS NULL
    ORDER BY "stoppedAt"
    OFFSET {offset}
    LIMIT 1
) pusher

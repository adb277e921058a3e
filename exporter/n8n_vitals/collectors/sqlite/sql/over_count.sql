-- When the run stopped that pushed the oldest prunable one past the limit; no row if none has. Counted in the
-- "deletedAt" index, since unsaved runs use up ids without counting.
SELECT unixepoch(coalesce("stoppedAt", "startedAt", 'now'), 'subsec') AS stamp
FROM {execution_entity}
WHERE id = (SELECT id FROM {execution_entity} WHERE "deletedAt" IS NULL AND id >= {prunable_id} ORDER BY id
            LIMIT 1 OFFSET {limit})

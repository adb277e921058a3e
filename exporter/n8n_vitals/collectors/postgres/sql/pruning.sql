WITH stopped AS NOT MATERIALIZED (
    SELECT id, status, "stoppedAt" FROM {execution_entity} WHERE "stoppedAt" IS NOT NULL AND "deletedAt" IS NULL
), prunable AS (
    SELECT id, "stoppedAt"
    FROM (SELECT * FROM stopped ORDER BY "stoppedAt" LIMIT {max_exempt}) oldest
    WHERE status NOT IN ('new', 'running', 'waiting') AND NOT ({annotated})
    OFFSET {skip}
    LIMIT 1
), soft_deleted AS MATERIALIZED (
    SELECT "deletedAt" FROM {execution_entity} WHERE "deletedAt" IS NOT NULL ORDER BY 1 LIMIT {max_soft_deleted}
)
SELECT extract(epoch FROM now())::float8 AS now,
       extract(epoch FROM least(
           (SELECT least({created}, "startedAt") FROM {execution_entity} e ORDER BY id LIMIT 1),
           (SELECT "stoppedAt" FROM stopped ORDER BY 1 LIMIT 1)
       ))::float8 AS oldest,
       (SELECT id FROM prunable) AS prunable_id,
       (SELECT extract(epoch FROM "stoppedAt")::float8 FROM prunable) AS prunable_stopped,
       (SELECT extract(epoch FROM min("deletedAt"))::float8 FROM soft_deleted) AS oldest_soft_deleted,
       (SELECT count(*) FROM soft_deleted) AS soft_deleted

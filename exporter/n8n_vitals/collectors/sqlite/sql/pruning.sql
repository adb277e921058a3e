-- The "deletedAt" index lists the kept rows by id. The "stoppedAt" index would lead through every marked row first.
WITH prunable AS MATERIALIZED (
    SELECT id, "stoppedAt"
    FROM (SELECT id, "stoppedAt"
          FROM (SELECT id, status, "stoppedAt" FROM {execution_entity} WHERE "deletedAt" IS NULL ORDER BY id
                LIMIT {max_exempt}) oldest
          WHERE "stoppedAt" IS NOT NULL AND status NOT IN ('new', 'running', 'waiting') AND NOT ({annotated})
          LIMIT 500)
    ORDER BY "stoppedAt"
    LIMIT 1
), soft_deleted AS MATERIALIZED (
    SELECT "deletedAt" FROM {execution_entity} WHERE "deletedAt" IS NOT NULL ORDER BY 1 LIMIT {max_soft_deleted}
)
SELECT unixepoch('now', 'subsec') AS now,
       (SELECT unixepoch(min(at), 'subsec')
        FROM (SELECT * FROM (SELECT coalesce({created}, "startedAt") AS at FROM {execution_entity} e ORDER BY id LIMIT 1)
              UNION ALL
              SELECT "stoppedAt" FROM prunable)) AS oldest,
       (SELECT id FROM prunable) AS prunable_id,
       (SELECT unixepoch("stoppedAt", 'subsec') FROM prunable) AS prunable_stopped,
       (SELECT unixepoch(min("deletedAt"), 'subsec') FROM soft_deleted) AS oldest_soft_deleted,
       (SELECT count(*) FROM soft_deleted) AS soft_deleted

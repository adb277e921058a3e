-- Pruning finds a file by its execution's id. One that came with a trigger is stored under 'temp' for good.
SELECT coalesce(sum(bytes), 0)::float8 AS all_bytes,
       coalesce(sum(bytes) FILTER (WHERE is_orphan), 0)::float8 AS bytes,
       coalesce(sum(bytes) FILTER (WHERE is_orphan AND at > now() - interval '1 day'), 0)::float8 AS day_bytes,
       extract(epoch FROM now() - min(at) FILTER (WHERE is_orphan))::float8 AS oldest
FROM (
    SELECT "fileSize" AS bytes, "createdAt" AS at,
           "sourceType" = 'execution' AND (
               SELECT e.id FROM {execution_entity} e WHERE e.id = substring(b."sourceId" FROM '^[0-9]{{1,18}}$')::bigint
           ) IS NULL AS is_orphan
    FROM {binary_data} b TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)
    OFFSET 0
) files

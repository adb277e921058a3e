-- Ids only: which rows are worth reading. Without `"deletedAt" IS NULL` no index on a time applies.
WITH newest AS (
    SELECT id, {created} AS created FROM {execution_entity} e ORDER BY id DESC LIMIT 1
), last_read AS (
    SELECT id, {created} AS created FROM {execution_entity} e WHERE id <= {top} ORDER BY id DESC LIMIT 1
), tracked AS MATERIALIZED (
    SELECT id, status, "deletedAt" IS NULL AND "stoppedAt" IS NULL AS untouched
    FROM {execution_entity}
    WHERE id = ANY ({open_ids}::bigint[])
)
SELECT extract(epoch FROM clock_timestamp())::float8 AS now,
       extract(epoch FROM pg_postmaster_start_time())::float8 AS server_started,
       coalesce((SELECT id FROM newest), 0) AS max_id,
       coalesce((SELECT id FROM {execution_entity} ORDER BY id LIMIT 1), 1) AS min_id,
       (SELECT extract(epoch FROM created)::float8 FROM newest) AS newest_created,
       (SELECT id FROM last_read) AS last_id,
       (SELECT extract(epoch FROM created)::float8 FROM last_read) AS last_created,
       CASE WHEN {sequence}::oid IS NOT NULL THEN coalesce(pg_sequence_last_value({sequence}::oid), 0) END AS sequence,
       ARRAY(SELECT id FROM tracked WHERE untouched AND status = 'new') AS still_new,
       ARRAY(SELECT id FROM tracked WHERE untouched AND status = 'running') AS still_running,
       (SELECT extract(epoch FROM "stoppedAt")::float8
        FROM {execution_entity}
        WHERE "stoppedAt" < now() + make_interval(secs => {clock_offset}::float8 + 900) AND "deletedAt" IS NULL
        ORDER BY "stoppedAt" DESC
        LIMIT 1) AS newest_stopped,
       ARRAY(SELECT id
             FROM {execution_entity}
             WHERE "stoppedAt" > to_timestamp({stopped_after})
               AND "stoppedAt" < now() + make_interval(secs => {clock_offset}::float8 + 900) AND "deletedAt" IS NULL
             ORDER BY "stoppedAt"
             LIMIT {max_stopped}) AS stopped,
       -- About to resume, or just late. Afterwards they are in no index that would lead us to them.
       ARRAY(SELECT id
             FROM {execution_entity}
             WHERE "waitTill" BETWEEN now() + make_interval(secs => {clock_offset}::float8 - 120)
                                  AND now() + make_interval(secs => {clock_offset}::float8 + 30)
               AND "deletedAt" IS NULL
             ORDER BY "waitTill"
             LIMIT 1000) AS due

-- Ids only: which rows are worth reading. Here and elsewhere, `+` keeps the planner off the "deletedAt" index,
-- in which nearly every row is NULL.
WITH newest AS (
    SELECT id, {created} AS created FROM {execution_entity} e ORDER BY id DESC LIMIT 1
), last_read AS (
    SELECT id, {created} AS created FROM {execution_entity} e WHERE id <= {top} ORDER BY id DESC LIMIT 1
), untouched AS MATERIALIZED (
    SELECT e.id, e.status
    FROM json_each({open_ids}) tracked
    CROSS JOIN {execution_entity} e ON e.id = tracked.value
    WHERE +"deletedAt" IS NULL AND +"stoppedAt" IS NULL
)
SELECT unixepoch('now', 'subsec') AS now,
       0.0 AS server_started,
       coalesce((SELECT id FROM newest), 0) AS max_id,
       coalesce((SELECT min(id) FROM {execution_entity}), 1) AS min_id,
       (SELECT unixepoch(created, 'subsec') FROM newest) AS newest_created,
       (SELECT id FROM last_read) AS last_id,
       (SELECT unixepoch(created, 'subsec') FROM last_read) AS last_created,
       (SELECT max(seq) FROM n8n.sqlite_sequence WHERE name = {execution_table_name}) AS sequence,
       (SELECT json_group_array(id) FROM untouched WHERE status = 'new') AS "still_new:json",
       (SELECT json_group_array(id) FROM untouched WHERE status = 'running') AS "still_running:json",
       (SELECT unixepoch("stoppedAt", 'subsec')
        FROM {execution_entity}
        WHERE "stoppedAt" < datetime(unixepoch() + {clock_offset} + 900, 'unixepoch')
          AND unixepoch("stoppedAt") IS NOT NULL
        ORDER BY "stoppedAt" DESC
        LIMIT 1) AS newest_stopped,
       (SELECT json_group_array(id)
        FROM (SELECT id
              FROM {execution_entity}
              WHERE "stoppedAt" > datetime({stopped_after}, 'unixepoch', 'subsec')
                AND "stoppedAt" < datetime(unixepoch() + {clock_offset} + 900, 'unixepoch') AND +"deletedAt" IS NULL
                AND unixepoch("stoppedAt") IS NOT NULL
              ORDER BY "stoppedAt"
              LIMIT {max_stopped})) AS "stopped:json",
       (SELECT json_group_array(id)
        FROM (SELECT id
              FROM waits
              WHERE wait_till - unixepoch('now', 'subsec') - {clock_offset} BETWEEN -120 AND 30
              ORDER BY wait_till
              LIMIT 1000)) AS "due:json"

-- This index also holds the rows that are marked for deletion, so the day's first kept row is looked up by id.
-- A run that began long before it stopped is left out, or it would stretch the range of ids.
WITH start AS MATERIALIZED (
    SELECT min(id) AS id
    FROM (SELECT id, "startedAt"
          FROM {execution_entity}
          WHERE "stoppedAt" > datetime('now', '-24 hours')
          ORDER BY "stoppedAt"
          LIMIT {limit})
    WHERE "startedAt" > datetime('now', '-25 hours')
), earliest AS MATERIALIZED (
    SELECT id FROM {execution_entity} WHERE "deletedAt" IS NULL AND id >= (SELECT id FROM start) ORDER BY id LIMIT {limit}
)
SELECT json_group_array(id) AS "earliest:json", min(id) AS low, (SELECT max(id) FROM {execution_entity}) AS high
FROM earliest

SELECT count(*) AS "rows", min(id) AS low
FROM (SELECT id FROM {execution_entity} WHERE "deletedAt" IS NULL AND id <= {high} ORDER BY id DESC LIMIT {rows})

-- Among the first kept rows by id. The "stoppedAt" index would lead through every marked row first.
SELECT min(unixepoch("stoppedAt", 'subsec')) AS stopped
FROM (SELECT "stoppedAt" FROM {execution_entity} WHERE "deletedAt" IS NULL ORDER BY id LIMIT 5000)

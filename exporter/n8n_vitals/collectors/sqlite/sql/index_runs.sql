INSERT OR IGNORE INTO main.runs
SELECT "workflowId", unixepoch("startedAt", 'subsec'), id, status, mode, unixepoch({created}, 'subsec'),
       unixepoch("stoppedAt", 'subsec')
FROM {execution_entity} e
WHERE "deletedAt" IS NULL AND id BETWEEN {low} AND {high} AND "startedAt" BETWEEN '1970-01-02' AND '3000-01-01'

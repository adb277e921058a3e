-- In our own memory. `waits` reads n8n's table, but only the rows that `unfinished` lists.
DROP TABLE IF EXISTS main.unfinished;
DROP TABLE IF EXISTS main.runs;
DROP VIEW IF EXISTS temp.waits;
CREATE TABLE main.unfinished (id integer PRIMARY KEY);
CREATE TABLE main.runs (
    workflow_id text, started real, id integer, status text, mode text, created real, stopped real,
    PRIMARY KEY (workflow_id, started, id)
) WITHOUT ROWID;
CREATE TEMP VIEW waits AS
SELECT e.id, "workflowId" AS workflow_id, status, mode, unixepoch("startedAt", 'subsec') AS started,
       unixepoch("stoppedAt", 'subsec') AS stopped, unixepoch("waitTill", 'subsec') AS wait_till
FROM main.unfinished
CROSS JOIN {execution_entity} e ON e.id = unfinished.id
WHERE status = 'waiting' AND unixepoch("waitTill") IS NOT NULL AND +"deletedAt" IS NULL

INSERT OR IGNORE INTO main.unfinished
SELECT id FROM {execution_entity}
WHERE "deletedAt" IS NULL AND id BETWEEN {low} AND {high} AND status IN ('new', 'running', 'waiting')

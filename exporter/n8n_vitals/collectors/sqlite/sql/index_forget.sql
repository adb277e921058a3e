DELETE FROM main.unfinished WHERE id <= (SELECT id FROM main.unfinished ORDER BY id DESC LIMIT 1 OFFSET {keep});
DELETE FROM main.unfinished
WHERE NOT EXISTS (SELECT 1 FROM {execution_entity} e
                  WHERE e.id = unfinished.id AND status IN ('new', 'running', 'waiting') AND +"deletedAt" IS NULL)

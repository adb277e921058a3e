SELECT id, name, unixepoch() - unixepoch("createdAt") AS age
FROM {data_table}
WHERE id IN (SELECT value FROM json_each({ids}))

-- The last id that was given out. Unlike the highest id, it falls only when the file is restored.
SELECT max(coalesce((SELECT max(id) FROM {execution_entity}), 0),
           coalesce((SELECT max(seq) FROM n8n.sqlite_sequence WHERE name = {execution_table_name}), 0)) AS id

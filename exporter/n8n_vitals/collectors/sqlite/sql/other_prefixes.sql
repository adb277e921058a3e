SELECT name FROM n8n.sqlite_schema WHERE type = 'table' AND name GLOB '*execution_entity' ORDER BY name LIMIT 1

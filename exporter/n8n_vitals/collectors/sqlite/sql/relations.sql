SELECT t.name,
       (SELECT json_group_array(c.name) FROM pragma_table_info(t.name, 'n8n') c) AS "columns:json",
       (SELECT json_group_array((SELECT group_concat(c.name, ',' ORDER BY c.seqno) FROM pragma_index_info(i.name, 'n8n') c))
        FROM pragma_index_list(t.name, 'n8n') i
        WHERE NOT EXISTS (SELECT 1 FROM pragma_index_info(i.name, 'n8n') c WHERE c.name IS NULL)) AS "indexes:json"
FROM n8n.sqlite_schema t
WHERE t.type = 'table' AND t.name IN (SELECT value FROM json_each({names}))

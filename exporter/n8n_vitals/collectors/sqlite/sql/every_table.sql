-- A column is listed once more for each index that holds it.
SELECT substr(t.name, length({table_prefix}) + 1) AS name,
       (SELECT json_group_array(name) FROM (
           SELECT c.name FROM pragma_table_info(t.name, 'n8n') c
           UNION ALL
           SELECT c.name FROM pragma_index_list(t.name, 'n8n') i, pragma_index_info(i.name, 'n8n') c WHERE c.name NOTNULL
       )) AS "columns:json"
FROM pragma_table_list t
WHERE t.schema = 'n8n' AND t.type = 'table' AND NOT t.wr AND t.name NOT GLOB 'sqlite_*'
  AND substr(t.name, 1, length({table_prefix})) = {table_prefix} AND substr(t.name, 1, length({stem})) <> {stem}
LIMIT {limit}

SELECT id, name, extract(epoch FROM now() - "createdAt")::float8 AS age
FROM {data_table}
WHERE id = ANY ({ids}::text[])

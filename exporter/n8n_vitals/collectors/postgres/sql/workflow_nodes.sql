-- A definition past the cap comes back as NULL; those past the budget are left for a later reading.
SELECT id, version, nodes
FROM (
    SELECT id, version, nodes, sum(coalesce(octet_length(nodes), 0)) OVER (ORDER BY id) AS total
    FROM (
        SELECT {key} AS id,
               rtrim({version}::text) AS version,
               CASE WHEN pg_column_size(nodes) > {max_bytes} THEN NULL
                    WHEN octet_length(nodes::text) <= {max_bytes} THEN nodes::text END AS nodes
        FROM {source} w
        WHERE {key} = ANY ({ids}::text[])
        OFFSET 0
    ) capped
) added_up
WHERE total <= {budget}

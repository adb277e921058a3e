-- A definition past the cap comes back as NULL; those past the budget are left for a later reading.
SELECT added_up.id, {version} AS version, CASE WHEN octet_length(w.nodes) <= {max_bytes} THEN w.nodes END AS nodes
FROM (
    SELECT id, total(bytes) FILTER (WHERE bytes <= {max_bytes}) OVER (ORDER BY id) AS total
    FROM (SELECT {key} AS id, octet_length(nodes) AS bytes FROM {source}
          WHERE {key} IN (SELECT value FROM json_each({ids})) LIMIT -1)
) added_up
CROSS JOIN {source} w ON w.{key} = added_up.id
WHERE total <= {budget}

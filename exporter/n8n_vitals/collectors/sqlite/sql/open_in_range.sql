WITH chunk AS MATERIALIZED (
    SELECT id, status IN ('new', 'running') AND "deletedAt" IS NULL AS open
    FROM {execution_entity}
    WHERE id BETWEEN {low} AND {high}
    ORDER BY id
    LIMIT {rows}
)
SELECT count(*) AS "rows",
       max(id) AS last_id,
       (SELECT json_group_array(id) FROM (SELECT id FROM chunk WHERE open ORDER BY id LIMIT {limit})) AS "ids:json"
FROM chunk

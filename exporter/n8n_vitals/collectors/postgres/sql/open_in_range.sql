SELECT count(*) AS rows,
       max(id) AS last_id,
       coalesce((array_agg(id ORDER BY id) FILTER (WHERE open))[1:{limit}], ARRAY[]::int[]) AS ids
FROM (
    SELECT id, status IN ('new', 'running') AND "deletedAt" IS NULL AS open
    FROM {execution_entity}
    WHERE id BETWEEN {low} AND {high}
    ORDER BY id
    LIMIT {rows}
) chunk

SELECT w.id,
       w.name,
       {active} AS active,
       {archived} AS archived,
       rtrim({version}::text) AS version,
       rtrim({published}::text) AS published,
       left({settings}::text, 10000) AS settings
FROM {workflow_entity} w
WHERE w.id > {after}
ORDER BY w.id
LIMIT {limit}

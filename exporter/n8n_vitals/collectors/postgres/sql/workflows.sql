SELECT w.id,
       w.name,
       {active} AS active,
       {archived} AS archived,
       rtrim({version}::text) AS version,
       rtrim({published}::text) AS published,
       left({settings}::text, 10000) AS settings
FROM {workflow_entity} w
ORDER BY 3 DESC, 1
LIMIT {limit}

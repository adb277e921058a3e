SELECT w.id, w.name, {active} AS "active:bool", {version} AS version, {published} AS published,
       {archived} AS "archived:bool", substr({settings}, 1, 10000) AS settings
FROM {workflow_entity} w
WHERE w.id > {after}
ORDER BY w.id
LIMIT {limit}

SELECT unixepoch('now', 'subsec') AS now,
       min(started) AS oldest,
       max(started) AS newest,
       (SELECT json_group_array(started)
        FROM (SELECT started FROM main.runs WHERE workflow_id = {workflow} AND mode <> 'manual'
              ORDER BY started DESC LIMIT {recent})) AS "recent_starts:json",
       json_group_array(DISTINCT CAST(started / 3600 AS integer))
           FILTER (WHERE mode <> 'manual' AND started >= (unixepoch() / 3600 - {hours} + 1) * 3600) AS "active_hours:json"
FROM main.runs
WHERE workflow_id = {workflow}

-- The counts that may have changed lately. The last row has the sum of all, which shows whether any was missed.
SELECT "workflowId" AS workflow_id,
       name = 'production_success' AS "succeeded:bool",
       CAST(coalesce(CASE name WHEN 'production_success' THEN count ELSE {error_count} END, 0) AS integer) AS count,
       CAST(coalesce(count, 0) AS integer) AS all_runs,
       max(0, unixepoch('now', 'subsec') - coalesce(unixepoch("latestEvent", 'subsec'), 0)) AS age,
       NULL AS total
FROM {workflow_statistics}
WHERE ({everything} OR "latestEvent" > (SELECT datetime(unixepoch() - {seconds}, 'unixepoch')))
  AND +name IN ('production_success', 'production_error') AND +"workflowId" IS NOT NULL
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, total(CAST(count AS integer))
FROM {workflow_statistics}
WHERE +name IN ('production_success', 'production_error') AND +"workflowId" IS NOT NULL

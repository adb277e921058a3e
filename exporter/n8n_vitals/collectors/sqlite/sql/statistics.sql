SELECT "workflowId" AS workflow_id,
       name = 'production_success' AS "succeeded:bool",
       coalesce(CASE name WHEN 'production_success' THEN count ELSE {error_count} END, 0) AS count,
       coalesce(count, 0) AS all_runs,
       max(0, unixepoch('now', 'subsec') - coalesce(unixepoch("latestEvent", 'subsec'), 0)) AS age
FROM {workflow_statistics}
WHERE name IN ('production_success', 'production_error')

SELECT "workflowId" AS workflow_id,
       name = 'production_success' AS succeeded,
       coalesce(sum(runs), 0)::bigint AS count,
       coalesce(sum(all_runs), 0)::bigint AS all_runs,
       greatest(0, extract(epoch FROM now() - coalesce(max(latest) FILTER (WHERE isfinite(latest)), 'epoch')))::float8 AS age
FROM (
    SELECT "workflowId", name, "latestEvent" AS latest,
           CASE name WHEN 'production_success' THEN count ELSE {error_count} END AS runs, count AS all_runs
    FROM {workflow_statistics}
    {unfolded}
) events
WHERE name IN ('production_success', 'production_error')
GROUP BY "workflowId", name

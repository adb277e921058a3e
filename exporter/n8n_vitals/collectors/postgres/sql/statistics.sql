-- The counts that may have changed lately. No index has them, but the table is narrow, and it is the grouping and
-- sending of every row that costs. The last row has the sum of all, which shows whether any change was missed.
WITH unfolded ("workflowId", name, latest, runs, all_runs) AS MATERIALIZED ({unfolded})
SELECT "workflowId" AS workflow_id,
       name = 'production_success' AS succeeded,
       coalesce(sum(runs), 0)::bigint AS count,
       coalesce(sum(all_runs), 0)::bigint AS all_runs,
       greatest(0, extract(epoch FROM now() - coalesce(max(latest) FILTER (WHERE isfinite(latest)), 'epoch')))::float8 AS age,
       NULL::float8 AS total
FROM (
    SELECT "workflowId", name, "latestEvent" AS latest,
           CASE name WHEN 'production_success' THEN count ELSE {error_count} END AS runs, count AS all_runs
    FROM {workflow_statistics}
    WHERE {everything} OR "latestEvent" > (SELECT now() - make_interval(secs => {seconds}))
       OR "workflowId" IN (SELECT "workflowId" FROM unfolded)
    UNION ALL
    SELECT * FROM unfolded
) events
WHERE name || '' IN ('production_success', 'production_error')
GROUP BY "workflowId", name
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, coalesce(sum(count), 0)::float8
FROM (SELECT name, count FROM {workflow_statistics} UNION ALL SELECT name, all_runs FROM unfolded) events
WHERE name || '' IN ('production_success', 'production_error')

-- Publishing a new version records the end of the old one at the same moment.
SELECT id, event = 'deactivated' AND "userId" IS NOT NULL AS ended_by_person
FROM (
    SELECT "workflowId" AS id, event, "userId",
           row_number() OVER (PARTITION BY "workflowId" ORDER BY "createdAt" DESC, event) AS place
    FROM {workflow_publish_history}
    WHERE "workflowId" = ANY ({ids}::text[])
) events
WHERE place = 1

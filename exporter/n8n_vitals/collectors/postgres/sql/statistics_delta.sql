-- A row for each run until main folds it in. In one statement with the totals, none is missed or doubled.
UNION ALL SELECT "workflowId", name, "createdAt", 1 FROM {workflow_statistics_delta}

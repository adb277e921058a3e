-- A row for each run until main folds it in, oldest first. In one statement with the totals, none is missed or
-- doubled. While main is down they pile up, and those past the limit count once they are folded in.
SELECT "workflowId", name, "createdAt", 1, 1 FROM {workflow_statistics_delta} ORDER BY id LIMIT {limit}

SELECT count(*) AS workflows FROM {workflow_entity}

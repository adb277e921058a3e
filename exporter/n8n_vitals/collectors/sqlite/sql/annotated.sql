EXISTS (SELECT 1 FROM {execution_annotations} a WHERE a."executionId" = oldest.id)

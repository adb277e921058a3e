(SELECT true FROM {execution_annotations} a WHERE a."executionId" = oldest.id LIMIT 1) IS NOT NULL

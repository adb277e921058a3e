-- The highest id among the rows that are not new since the last reading.
SELECT coalesce(max(id) FILTER (WHERE is_new IS NOT TRUE), min(id) - 1, 0) AS id
FROM (SELECT id, {created} BETWEEN to_timestamp({new_after}) AND to_timestamp({new_until}) AS is_new
      FROM {execution_entity} e
      ORDER BY id DESC
      LIMIT {limit}) newest

SELECT (SELECT extract(epoch FROM now() - "timestamp")::float8 FROM {insights_raw} ORDER BY id LIMIT 1) AS oldest,
       (SELECT extract(epoch FROM now() - "timestamp")::float8 FROM {insights_raw} ORDER BY id DESC LIMIT 1) AS newest

SELECT (SELECT unixepoch() - unixepoch("timestamp", 'auto') FROM {insights_raw} ORDER BY id LIMIT 1) AS oldest,
       (SELECT unixepoch() - unixepoch("timestamp", 'auto') FROM {insights_raw} ORDER BY id DESC LIMIT 1) AS newest

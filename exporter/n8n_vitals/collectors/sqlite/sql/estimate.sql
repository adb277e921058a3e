-- Cuts the table into 64 ranges of rowid, and scales up the first 32 rows of each. No large value is read.
WITH RECURSIVE
    span (low, high) AS (SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})),
    ranges (start, step) AS (
        SELECT low, (high - low) / 64 + 1 FROM span WHERE low NOTNULL
        UNION ALL
        SELECT start + step, step FROM ranges, span WHERE start + step <= high
        LIMIT 64
    )
SELECT CAST(total((
    SELECT total(bytes) * ((SELECT max(rowid) FROM {table} WHERE rowid < r.start + r.step) - min(id) + 1)
           / (max(id) - min(id) + 1)
    FROM (
        SELECT t.rowid AS id, {row_bytes} AS bytes
        FROM {table} t
        WHERE t.rowid >= r.start AND t.rowid < r.start + r.step
        ORDER BY t.rowid
        LIMIT 32
    )
)) AS integer) AS bytes
FROM ranges r

WITH runs AS NOT MATERIALIZED (
    SELECT "startedAt" AS started, mode
    FROM {execution_entity}
    WHERE "workflowId" = {workflow} AND "startedAt" > 'epoch' AND "startedAt" < '3000-01-01' AND "deletedAt" IS NULL
), latest AS MATERIALIZED (
    SELECT started, mode FROM runs ORDER BY started DESC LIMIT 4 * {recent}
)
SELECT extract(epoch FROM clock_timestamp())::float8 AS now,
       (SELECT extract(epoch FROM started)::float8 FROM runs ORDER BY started LIMIT 1) AS oldest,
       (SELECT extract(epoch FROM max(started))::float8 FROM latest) AS newest,
       ARRAY(SELECT extract(epoch FROM started)::float8
             FROM latest
             WHERE mode <> 'manual'
             ORDER BY started DESC
             LIMIT {recent}) AS recent_starts,
       ARRAY(SELECT hour
             FROM (SELECT floor(extract(epoch FROM now()) / 3600)::bigint AS current) hours
             CROSS JOIN generate_series(current - {hours} + 1, current) hour
             WHERE (SELECT bool_or(mode <> 'manual')
                    FROM (SELECT mode
                          FROM runs
                          WHERE started >= to_timestamp(hour * 3600) AND started < to_timestamp(hour * 3600 + 3600)
                          ORDER BY started
                          LIMIT 5) first_of_hour)) AS active_hours

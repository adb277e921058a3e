-- One id at random from each stretch, so that workflows which take turns are not missed.
(WITH RECURSIVE stretches (number, value) AS (
     SELECT 0, NULL
     UNION ALL
     SELECT number + 1, {low} + CAST((number + (random() & 65535) / 65536.0) * {step} AS integer)
     FROM stretches
     WHERE number < {count}
 )
 SELECT value FROM stretches)

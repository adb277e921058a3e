"""Writes aged executions into n8n's real tables, for incidents that would take days to come about."""

from lab.incidents.scene import Scene

HOUR = 3600
DAY = 24 * HOUR

_RUNS = """
INSERT INTO execution_entity ("workflowId", status, mode, finished, "createdAt", "startedAt", "stoppedAt")
SELECT %(workflow)s, 'success', 'webhook', true, at, at + interval '20 ms', at + interval '300 ms'
FROM generate_series(0, %(count)s - 1) AS n,
     LATERAL (SELECT now() - make_interval(secs => %(oldest)s - n * %(step)s) AS at) AS times
ORDER BY n
RETURNING id
"""

# The smallest payload in n8n's format, and padding that does not compress.
_PAYLOADS = """
INSERT INTO execution_data ("executionId", "workflowData", data)
SELECT run, '{"nodes": [], "connections": {}}',
       '[{"resultData":"1"},{"runData":"2"},{},"'
       || (SELECT string_agg(md5(run || ':' || n), '') FROM generate_series(0, %(bytes)s / 32) AS n) || '"]'
FROM unnest(%(ids)s::int[]) AS run
"""

_STATISTICS = """
INSERT INTO workflow_statistics ("workflowId", name, count, "rootCount", "latestEvent")
VALUES (%(workflow)s, 'production_success', %(count)s, %(count)s, now() - make_interval(secs => %(newest)s))
ON CONFLICT DO NOTHING
"""


def past_runs(
    scene: Scene,
    workflow: str,
    count: int,
    oldest_seconds: float,
    newest_seconds: float,
    payload_bytes: int | None = 0,
) -> list[int]:
    """Successful runs, evenly spread between two ages. Returns their ids."""
    postgres = scene.lab.postgres
    figures = {
        "workflow": scene.lab.workflow_id(workflow),
        "count": count,
        "oldest": oldest_seconds,
        "newest": newest_seconds,
        "step": (oldest_seconds - newest_seconds) / (count - 1),
    }
    ids = [row[0] for row in postgres.execute(_RUNS, figures)]
    if payload_bytes is not None:
        postgres.execute(_PAYLOADS, {"ids": ids, "bytes": payload_bytes})
    postgres.execute(_STATISTICS, figures)
    if column_exists(scene, "jsonSizeBytes"):
        postgres.execute(
            'UPDATE execution_entity SET "jsonSizeBytes" = %s WHERE id = ANY(%s)', [payload_bytes or 0, ids]
        )
    postgres.execute("VACUUM ANALYZE execution_entity, execution_data")
    scene.undo.callback(postgres.execute, "DELETE FROM execution_entity WHERE id = ANY(%s)", [ids])
    return ids


def column_exists(scene: Scene, name: str) -> bool:
    query = "SELECT FROM pg_attribute WHERE attrelid = 'execution_entity'::regclass AND attname = %s"
    return bool(scene.lab.postgres.execute(query, [name]))

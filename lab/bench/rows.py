"""The SQL that writes workflows and executions into n8n's real tables, as n8n would have left them."""

import json

_NODES = [
    {"name": "Webhook", "type": "n8n-nodes-base.webhook", "parameters": {"path": "in"}},
    {"name": "Fetch", "type": "n8n-nodes-base.httpRequest", "parameters": {"url": "https://api.example.com"}},
    {"name": "Map", "type": "n8n-nodes-base.set", "parameters": {}},
    {"name": "Save", "type": "n8n-nodes-base.httpRequest", "parameters": {"url": "https://erp.example.com"}},
]
NODES = json.dumps(_NODES)
DEFINITION = json.dumps({"nodes": _NODES, "connections": {}})

_WORKFLOW_OF = "'wf' || lpad(mod(n, %(workflows)s)::text, 14, '0')"


def payload(items: int) -> str:
    """In n8n's `flatted` form, where every object and string is an entry that others point to.

    Each item is about 100 bytes. START stands for the time at which the first node began.
    """
    task = {"startTime": "START", "executionTime": 40, "source": "4", "data": "5"}
    entries: list[object] = [
        {"resultData": "1"},
        {"runData": "2"},
        {node["name"]: "3" for node in _NODES},
        ["7"],
        [],
        {"main": "6"},
        ["8"],
        task,
        [str(9 + 3 * number) for number in range(items)],
    ]
    for number in range(items):
        entries += [
            {"json": str(10 + 3 * number), "pairedItem": 0},
            {"id": number, "customer": str(11 + 3 * number)},
            f"Customer {number:011}",
        ]
    return json.dumps(entries, separators=(",", ":"))


WORKFLOWS = f"""
INSERT INTO workflow_entity (id, name, active, nodes, connections, "versionId")
SELECT {_WORKFLOW_OF}, 'Workflow ' || n, true, %(nodes)s, '{{}}', gen_random_uuid()
FROM generate_series(0, %(workflows)s - 1) n
"""

REGISTRATIONS = """
INSERT INTO webhook_entity ("workflowId", "webhookPath", method, node)
SELECT id, id, 'GET', 'Webhook' FROM workflow_entity
"""

STATISTICS = """
INSERT INTO workflow_statistics ("workflowId", name, count, "rootCount", "latestEvent")
SELECT id, outcome, 1, 1, now()
FROM workflow_entity, unnest(ARRAY['production_success', 'production_error']) outcome
"""

PAST_RUNS = f"""
INSERT INTO execution_entity ("workflowId", status, mode, finished, "createdAt", "startedAt", "stoppedAt")
SELECT {_WORKFLOW_OF}, 'success', 'webhook', true, at, at + interval '20 ms', at + interval '300 ms'
FROM generate_series(1, %(count)s::int) n,
     LATERAL (SELECT now() - (%(count)s::int - n) * interval '13 days' / %(count)s - interval '1 s') t (at)
"""

NEW_RUNS = f"""
INSERT INTO execution_entity ("workflowId", status, mode, finished)
SELECT {_WORKFLOW_OF}, 'new', 'webhook', false FROM generate_series(%(first)s::int, %(last)s::int) n
"""

# Short, since five million of them must fit on a laptop.
EMPTY_PAYLOADS = """
INSERT INTO execution_data ("executionId", "workflowData", data)
SELECT n, '{"nodes":[]}', '[{"resultData":"1"},{"runData":"2"},{}]'
FROM generate_series(%(first)s::int, %(last)s::int) n
"""

FILL_PAYLOADS = """
UPDATE execution_data
SET "workflowData" = %(definition)s,
    data = replace(%(payload)s, '"START"', round(extract(epoch FROM "startedAt") * 1000 + 10)::text)
FROM execution_entity
WHERE "executionId" = id AND id BETWEEN %(first)s AND %(last)s
    AND "executionId" BETWEEN %(first)s AND %(last)s
"""

START = """
UPDATE execution_entity SET status = 'running', "startedAt" = now() WHERE id BETWEEN %(first)s AND %(last)s
"""

FINISH = """
WITH done AS (
    UPDATE execution_entity
    SET status = CASE WHEN id = ANY (%(failed)s) THEN 'error' ELSE 'success' END,
        finished = id <> ALL (%(failed)s),
        "stoppedAt" = now(),
        "deletedAt" = CASE WHEN id = ANY (%(unsaved)s) THEN now() - interval '1 hour' END
    WHERE id BETWEEN %(first)s AND %(last)s
    RETURNING id, "workflowId", 'production_' || status AS name, "startedAt"
), stored AS (
    UPDATE execution_data
    SET "workflowData" = %(definition)s,
        data = replace(%(payload)s, '"START"', round(extract(epoch FROM "startedAt") * 1000 + 10)::text)
    FROM done
    WHERE "executionId" = id AND "executionId" BETWEEN %(first)s AND %(last)s
)
UPDATE workflow_statistics s
SET count = count + runs, "rootCount" = "rootCount" + runs, "latestEvent" = now()
FROM (SELECT "workflowId", name, count(*) AS runs FROM done GROUP BY 1, 2) counted
WHERE (s."workflowId", s.name) = (counted."workflowId", counted.name)
"""

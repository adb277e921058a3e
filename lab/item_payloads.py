"""Renews the stored payloads of workflows whose input has a field renamed: `python -m lab.item_payloads`."""

import gzip
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from lab import install
from lab.builders import Json, link, node, only_if, set_field, webhook
from lab.editor import Editor
from lab.payloads import FIXTURES
from lab.processes import wait_for
from lab.servers import MARKER
from lab.sqlite import SqliteN8n, migrated_dump
from lab.traffic import Traffic

_PAID = "={{ $json.state }}", "paid"
_SPLIT = node("Split", "splitOut", 1, {"fieldToSplitOut": "body.orders", "options": {}})
_STORE = set_field("Store", "stored", "=1")
# n8n 1.x writes the status a moment before the data.
_RUNS = """
SELECT w.name, d.data, d."workflowData"
FROM execution_entity e
JOIN execution_data d ON d."executionId" = e.id
JOIN workflow_entity w ON w.id = e."workflowId"
WHERE e.status = 'success' AND w.name <> 'echo' AND d.data LIKE '%lastNodeExecuted%'
ORDER BY e.id
"""


def path_of(version: str) -> Path:
    return FIXTURES / f"items-{version}.jsonl.gz"


def _wired(workflow: Json, **outputs: list[list[str]]) -> Json:
    """With other connections from these nodes. `Merge:1` is the second input of Merge."""
    connections = {
        source: {
            "main": [
                [link(name)["main"][0][0] | {"index": int(index or 0)} for name, _, index in targets]
                for targets in ([target.partition(":") for target in output] for output in its_outputs)
            ]
        }
        for source, its_outputs in outputs.items()
    }
    return workflow | {"connections": workflow["connections"] | connections}


def _workflows(url: str) -> list[Json]:
    gate, ignore = only_if("Gate", *_PAID), node("Ignore", "noOp", 1, {})
    rules = [
        {"conditions": only_if("", _PAID[0], state)["parameters"]["conditions"]} for state in ("new", "paid")
    ]
    switch = node("Gate", "switch", 3.2, {"rules": {"values": rules}, "options": {"fallbackOutput": "extra"}})
    code = node("Gate", "code", 2, {"jsCode": "return $input.all().filter(item => item.json.state);"})
    join = {"mode": "combine", "fieldsToMatchString": "state", "options": {}}
    body = "={{ JSON.stringify({rows: $json.body.orders.filter(order => order.state)}) }}"
    request = {"method": "POST", "url": f"{url}/webhook/echo", "sendBody": True, "specifyBody": "json"}
    fetch = node("Gate", "httpRequest", 4.2, request | {"jsonBody": body, "options": {}})
    answer = {"respondWith": "json", "responseBody": "={{ JSON.stringify($json.body.rows) }}", "options": {}}
    return [
        webhook("echo", node("Answer", "respondToWebhook", 1.1, answer), answer="responseNode"),
        webhook("filter", _SPLIT, gate, _STORE),
        webhook("filter-last", _SPLIT, gate),
        _wired(
            webhook("if", _SPLIT, only_if("Gate", *_PAID, kind="if"), _STORE, ignore),
            Gate=[["Store"], ["Ignore"]],
            Store=[],
        ),
        _wired(
            webhook(
                "switch", _SPLIT, switch, _STORE, set_field("Greet", "a", "=1"), set_field("Log", "a", "=1")
            ),
            Gate=[["Greet"], ["Store"], ["Log"]],
            Store=[],
            Greet=[],
        ),
        webhook("code", _SPLIT, code, _STORE),
        _wired(
            webhook(
                "merge",
                _SPLIT,
                set_field("Known", "state", "paid", "string"),
                node("Gate", "merge", 3, join),
                _STORE,
            ),
            Webhook=[["Split", "Known"]],
            Split=[["Gate"]],
            Known=[["Gate:1"]],
        ),
        _wired(
            webhook("append", _SPLIT, gate, node("Merge", "merge", 3, {}), _STORE),
            Webhook=[["Split", "Merge:1"]],
        ),
        _wired(
            webhook("loop", _SPLIT, node("Loop", "splitInBatches", 3, {"options": {}}), gate, _STORE, ignore),
            Loop=[["Ignore"], ["Gate"]],
            Store=[["Loop"]],
        ),
        webhook("service", fetch, _STORE),
        webhook("always-outputs", fetch | {"alwaysOutputData": True}, _STORE),
    ]


def _stored(n8n: SqliteN8n) -> list[tuple[str, str, str]]:
    with closing(sqlite3.connect(n8n.database)) as database:
        return database.execute(_RUNS).fetchall()


def _run(n8n: SqliteN8n, traffic: Traffic, name: str, body: Json) -> None:
    before = len(_stored(n8n))
    wait_for(lambda: traffic.call(name, body) == 200, f"the webhook of {name}")
    wait_for(lambda: len(_stored(n8n)) > before, f"the run of {name}")


def capture(version: str) -> None:
    with SqliteN8n(version, migrated_dump(version)) as n8n:
        editor, traffic, workflows = Editor(n8n.url, version), Traffic(seed=1), _workflows(n8n.url)
        editor.set_up_owner()
        for workflow in workflows:
            editor.publish(workflow)
        traffic.port, names = n8n.port, [workflow["name"] for workflow in workflows[1:]]
        for field in ("state", "status"):
            for name in names:
                _run(n8n, traffic, name, {"orders": [{field: "paid", "note": MARKER}] * 3})
        runs = [dict(zip(("workflow", "data", "definition"), row, strict=True)) for row in _stored(n8n)]
    path_of(version).write_bytes(gzip.compress("\n".join(map(json.dumps, runs)).encode(), mtime=0))


if __name__ == "__main__":
    for each in sys.argv[1:] or install.N8N_VERSIONS:
        capture(each)

"""The workflows of a small online shop, and a database in which n8n has saved and activated them."""

import hashlib
import json
import urllib.request
import uuid
from itertools import pairwise
from typing import Any

from lab.downstream import OWN_HOST, host
from lab.n8n_process import N8nProcess, opener
from lab.schema import cached_dump, migrated_dump
from lab.servers import MARKER, N8N_USER, Postgres

Json = dict[str, Any]

OWNER_EMAIL = "owner@lab.localhost"
OWNER_PASSWORD = f"Owner-{MARKER}"

# Keeps the worker's event loop busy for `body.ms`, on any machine. A Code node would run in the task runner.
_BUSY_EXPRESSION = (
    "={{ ((until) => 'x'.repeat(20000).split('').findIndex("
    "() => 'y'.repeat(20000).split('').reverse().length > 0 && Date.now() > until"
    "))(Date.now() + $json.body.ms) }}"
)


def _node(name: str, kind: str, version: float, parameters: Json, **options: object) -> Json:
    return {
        "name": name,
        "type": f"n8n-nodes-base.{kind}",
        "typeVersion": version,
        "parameters": parameters,
        **options,
    }


def _post(name: str, url: str, **options: object) -> Json:
    parameters = {
        "method": "POST",
        "url": url,
        "sendHeaders": True,
        "headerParameters": {"parameters": [{"name": "Authorization", "value": f"Bearer {MARKER}"}]},
        "sendBody": True,
        "bodyParameters": {"parameters": [{"name": "customer", "value": f"body-{MARKER}"}]},
        "options": {},
    }
    return _node(name, "httpRequest", 4.2, parameters, **options)


def _call(name: str, service: str, **options: object) -> Json:
    return _post(name, f"http://{host(service)}/v1/{MARKER}?api_key={MARKER}", **options)


def _set(name: str, field: str, value: str, kind: str = "number") -> Json:
    assignment = {"id": field, "name": field, "value": value, "type": kind}
    return _node(name, "set", 3.4, {"assignments": {"assignments": [assignment]}, "options": {}})


def _wait(name: str, seconds: int) -> Json:
    return _node(name, "wait", 1.1, {"amount": seconds, "unit": "seconds"}, webhookId=_uuid(name))


def _run(name: str, workflow: str, *, wait: bool) -> Json:
    target = {"__rl": True, "mode": "id", "value": _id_placeholder(workflow)}
    parameters = {"workflowId": target, "mode": "each", "options": {"waitForSubWorkflow": wait}}
    return _node(name, "executeWorkflow", 1.1, parameters)


def _chain(name: str, *nodes: Json, **settings: str) -> Json:
    return {
        "name": name,
        "nodes": [
            node | {"id": _uuid(name + node["name"]), "position": [220 * place, 0]}
            for place, node in enumerate(nodes)
        ],
        "connections": {
            source["name"]: {"main": [[{"node": target["name"], "type": "main", "index": 0}]]}
            for source, target in pairwise(nodes)
        },
        "settings": {"executionOrder": "v1", **settings},
    }


def _webhook(name: str, *nodes: Json, answer: str = "onReceived", **settings: str) -> Json:
    parameters = {"httpMethod": "POST", "path": name, "responseMode": answer, "options": {}}
    return _chain(name, _node("Webhook", "webhook", 2, parameters, webhookId=_uuid(name)), *nodes, **settings)


def _subworkflow(name: str, *nodes: Json) -> Json:
    return _chain(name, _node("Start", "executeWorkflowTrigger", 1.1, {"inputSource": "passthrough"}), *nodes)


def _uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


def _id_placeholder(name: str) -> str:
    """n8n chooses a workflow's id, so its callers can be completed only once it is saved."""
    return f"<id of {name}>"


WORKFLOWS = (
    _subworkflow("reserve-stock", _call("Reserve item", "erp")),
    _subworkflow("geocode-address", _call("Geocode", "geocoder")),
    _webhook(
        "order-intake",
        _set("Validate order", "amount", "={{ $json.body.amount }}"),
        _call("Create order", "erp"),
    ),
    _webhook("credit-check", _call("Ask bureau", "bureau"), answer="lastNode"),
    _webhook("inventory-sync", _call("Call warehouse", "warehouse")),
    _webhook("invoice-render", _call("Render PDF", "renderer"), _set("Note invoice", "rendered", "=1")),
    _webhook(
        "shipping-label", _call("Buy label", "carrier", retryOnFail=True, maxTries=4, waitBetweenTries=2000)
    ),
    _webhook("crm-update", _call("Update contact", "crm", onError="continueRegularOutput")),
    _webhook("audit-trail", _call("Store event", "archive"), saveDataSuccessExecution="none"),
    _webhook("support-summary", _call("Ask model", "llm")),
    _webhook("catalog-export", _call("Fetch catalog", "catalog")),
    _webhook("catalog-dedupe", _set("Compare products", "rounds", _BUSY_EXPRESSION)),
    _webhook("payment-capture", _wait("Let it settle", 3), _call("Book payment", "erp")),
    _webhook("payment-reminder", _wait("Give them time", 70), _call("Check payment", "erp")),
    _webhook("order-fulfil", _run("Reserve stock", "reserve-stock", wait=True)),
    _webhook(
        "customer-import",
        _node("Split customers", "splitOut", 1, {"fieldToSplitOut": "body.customers", "options": {}}),
        _run("Geocode each", "geocode-address", wait=False),
    ),
    _webhook("loan-offer", _post("Run credit check", f"http://{OWN_HOST}/webhook/credit-check")),
    _webhook("partner-feed", _call("Store feed", "erp")),
)


def furnished_dump(version: str) -> str:
    """SQL for a database with an owner and every workflow active, made through n8n's own REST API."""

    def furnish() -> str:
        with Postgres() as postgres:
            postgres.psql(migrated_dump(version), "-1", user=N8N_USER)
            with N8nProcess(version, "main", postgres.env()) as main:
                _create_workflows(main.url, version)
                main.stop()
            return postgres.dump()

    digest = hashlib.sha256(json.dumps(WORKFLOWS).encode()).hexdigest()[:12]
    return cached_dump(f"{version}-workflows-{digest}", furnish)


def _create_workflows(url: str, version: str) -> None:
    headers = {"Content-Type": "application/json"}

    def post(path: str, body: Json) -> Any:
        request = urllib.request.Request(f"{url}/rest/{path}", json.dumps(body).encode(), headers)
        with opener.open(request, timeout=120) as response:
            if cookie := response.headers["Set-Cookie"]:
                headers["Cookie"] = cookie.partition(";")[0]
            return json.load(response)["data"]

    post(
        "owner/setup",
        {"email": OWNER_EMAIL, "firstName": "Lab", "lastName": "Owner", "password": OWNER_PASSWORD},
    )
    ids: dict[str, str] = {}
    for workflow in WORKFLOWS:
        text = json.dumps(workflow | {"active": False})
        for name, workflow_id in ids.items():
            text = text.replace(_id_placeholder(name), workflow_id)
        saved = post("workflows", json.loads(text))
        ids[saved["name"]] = saved["id"]
        # 2.x runs only a published sub-workflow, and 1.x refuses to activate one.
        if workflow["nodes"][0]["name"] == "Webhook" or not version.startswith("1."):
            post(f"workflows/{saved['id']}/activate", {"versionId": saved["versionId"]})

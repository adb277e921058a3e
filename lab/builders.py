"""Builds workflow definitions, as n8n's editor would save them."""

import uuid
from itertools import pairwise
from typing import Any

from lab.downstream import host
from lab.servers import MARKER

Json = dict[str, Any]

CORE = "n8n-nodes-base."
AI = "@n8n/n8n-nodes-langchain."


def node(name: str, kind: str, version: float, parameters: Json, **options: object) -> Json:
    """`kind` is a whole node type, or the short name of a core node."""
    node_type = kind if "." in kind else CORE + kind
    return {"name": name, "type": node_type, "typeVersion": version, "parameters": parameters, **options}


def post(name: str, url: str, **options: object) -> Json:
    parameters = {
        "method": "POST",
        "url": url,
        "sendHeaders": True,
        "headerParameters": {"parameters": [{"name": "Authorization", "value": f"Bearer {MARKER}"}]},
        "sendBody": True,
        "bodyParameters": {"parameters": [{"name": "customer", "value": f"body-{MARKER}"}]},
        "options": {},
    }
    return node(name, "httpRequest", 4.2, parameters, **options)


def call(name: str, service: str, **options: object) -> Json:
    return post(name, f"http://{host(service)}/v1/{MARKER}?api_key={MARKER}", **options)


def set_field(name: str, field: str, value: str, kind: str = "number") -> Json:
    assignment = {"id": field, "name": field, "value": value, "type": kind}
    return node(name, "set", 3.4, {"assignments": {"assignments": [assignment]}, "options": {}})


def only_if(name: str, value: str, equals: str, kind: str = "filter") -> Json:
    """A Filter, or an If."""
    test = {"leftValue": value, "rightValue": equals, "operator": {"type": "string", "operation": "equals"}}
    options = {"caseSensitive": True, "typeValidation": "strict", "version": 2}
    conditions = {"options": options, "conditions": [test], "combinator": "and"}
    return node(name, kind, 2.2, {"conditions": conditions, "options": {}})


def wait(name: str, seconds: int) -> Json:
    return node(name, "wait", 1.1, {"amount": seconds, "unit": "seconds"}, webhookId=stable_id(name))


def run(name: str, workflow: str, *, wait: bool) -> Json:
    target = {"__rl": True, "mode": "id", "value": id_placeholder(workflow)}
    parameters = {"workflowId": target, "mode": "each", "options": {"waitForSubWorkflow": wait}}
    return node(name, "executeWorkflow", 1.1, parameters)


def chain(name: str, *nodes: Json, **settings: object) -> Json:
    return {
        "name": name,
        "nodes": [
            each | {"id": stable_id(name + each["name"]), "position": [220 * place, 0]}
            for place, each in enumerate(nodes)
        ],
        "connections": {source["name"]: link(target["name"]) for source, target in pairwise(nodes)},
        "settings": {"executionOrder": "v1", **settings},
    }


def link(target: str, connection: str = "main") -> Json:
    return {connection: [[{"node": target, "type": connection, "index": 0}]]}


def attach(workflow: Json, parent: str, connection: str, sub_node: Json) -> Json:
    """The workflow with a sub-node, such as a model (`ai_languageModel`) or a tool (`ai_tool`), added."""
    placed = sub_node | {
        "id": stable_id(workflow["name"] + sub_node["name"]),
        "position": [110 * len(workflow["nodes"]), 220],
    }
    return workflow | {
        "nodes": [*workflow["nodes"], placed],
        "connections": workflow["connections"] | {sub_node["name"]: link(parent, connection)},
    }


def webhook(name: str, *nodes: Json, answer: str = "onReceived", **settings: object) -> Json:
    parameters = {"httpMethod": "POST", "path": name, "responseMode": answer, "options": {}}
    trigger = node("Webhook", "webhook", 2, parameters, webhookId=stable_id(name))
    return chain(name, trigger, *nodes, **settings)


def subworkflow(name: str, *nodes: Json) -> Json:
    return chain(name, node("Start", "executeWorkflowTrigger", 1.1, {"inputSource": "passthrough"}), *nodes)


def credential(kind: str, name: str) -> Json:
    """The `credentials` of a node that uses the credential of this name."""
    return {kind: {"id": id_placeholder(name), "name": name}}


def stable_id(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


def id_placeholder(name: str) -> str:
    """n8n chooses the id of a workflow or credential, so its users can be completed only once it is saved."""
    return f"<id of {name}>"

"""Which nodes of a workflow's definition start production runs, and how."""

from functools import lru_cache
from sys import intern

from n8n_vitals.collectors.payloads.flatted import Value, label
from n8n_vitals.collectors.payloads.nodes import AI, CORE, MAX_NODES, host_of, kind_of
from n8n_vitals.collectors.payloads.schedules import schedules_of
from n8n_vitals.model.triggers import Trigger, TriggerKind

MAX_TRIGGERS = 50

_POLLERS = """
    airtable clockify gmail googleBusinessProfile googleCalendar googleDrive googleSheets microsoftOneDrive
    microsoftOutlook notion rssFeedRead salesforce seaTable toggl
"""
_LISTENERS = "amqp kafka localFile mqtt n8n postgres rabbitmq redis sse workflow"
_KINDS: dict[str, TriggerKind | None] = {
    **{f"{CORE}{name}Trigger": "poller" for name in _POLLERS.split()},
    **{f"{CORE}{name}Trigger": "listener" for name in _LISTENERS.split()},
    **{CORE + name: "schedule" for name in ("scheduleTrigger", "cron", "interval")},
    # A person or another workflow starts these, whether or not the workflow is published.
    **{
        f"{CORE}{name}Trigger": None
        for name in ("manual", "error", "executeWorkflow", "evaluation", "simulate")
    },
    CORE + "start": None,
    AI + "manualChatTrigger": None,
    CORE + "emailReadImap": "listener",
    CORE + "formTrigger": "form",
    AI + "chatTrigger": "chat",
}


def triggers_of(nodes: Value) -> tuple[Trigger, ...]:
    found = []
    for node in nodes.elements(MAX_NODES):
        if node["disabled"] or not (kind := _kind(node)):
            continue
        parameters = node["parameters"]
        credentials = (label(used["name"].text) for _, used in node["credentials"].members(1))
        host = host_of(parameters["feedUrl"].text or parameters["url"].text) if kind != "webhook" else None
        found.append(
            Trigger(
                intern(label(node["name"].text)),
                intern(label(node["type"].text)),
                kind,
                host and intern(host),
                next(credentials, None) or None,
                schedules_of(node.in_a_list()),
            )
        )
    return _shared(tuple(found[:MAX_TRIGGERS]))


def _kind(node: Value) -> TriggerKind | None:
    node_type = node["type"].text
    if node_type in _KINDS or kind_of(node_type) != "trigger":
        return _KINDS.get(node_type)
    # For a type that is not listed: the editor gives each poller its times, and each webhook an id.
    if node["parameters"]["pollTimes"].is_object:
        return "poller"
    return "webhook" if node["webhookId"].text or node_type.startswith((CORE, AI)) else "listener"


@lru_cache(maxsize=512)
def _shared(triggers: tuple[Trigger, ...]) -> tuple[Trigger, ...]:
    return triggers

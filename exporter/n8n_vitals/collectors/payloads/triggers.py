"""Which nodes of a workflow's definition start production runs, and how."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from sys import intern

from n8n_vitals.collectors.payloads.flatted import Value, label
from n8n_vitals.collectors.payloads.nodes import AI, CORE, MAX_NODES, host_of, kind_of
from n8n_vitals.collectors.payloads.schedules import MAX_RULES, schedules_of
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import CALLED_KINDS, Trigger, TriggerKind

MAX_TRIGGERS = 50
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD")

_POLLERS = """
    airtable clockify gmail googleBusinessProfile googleCalendar googleDrive googleSheets microsoftOneDrive
    microsoftOutlook notion rssFeedRead salesforce seaTable toggl
"""
_LISTENERS = "amqp kafka localFile mqtt n8n postgres rabbitmq redis sse workflow"
_STARTED_BY_OTHERS = "manual error executeWorkflow evaluation simulate"
_KINDS: dict[str, TriggerKind | None] = {
    **{f"{CORE}{name}Trigger": "poller" for name in _POLLERS.split()},
    **{f"{CORE}{name}Trigger": "listener" for name in _LISTENERS.split()},
    **{f"{CORE}{name}Trigger": None for name in _STARTED_BY_OTHERS.split()},
    **{CORE + name: "schedule" for name in ("scheduleTrigger", "cron", "interval")},
    CORE + "start": None,
    AI + "manualChatTrigger": None,
    CORE + "emailReadImap": "listener",
    CORE + "webhook": "webhook",
    CORE + "formTrigger": "form",
    AI + "chatTrigger": "chat",
}


@dataclass(frozen=True, slots=True)
class Entrance:
    """A trigger, with what n8n's tables and metrics know it by. It stays in the collectors."""

    trigger: Trigger
    node_id: str = ""
    methods: tuple[str, ...] = ()
    """Those that a Webhook node takes. Empty for other nodes, and where an expression gives them."""
    path: str | None = None
    """If it ends in a slash, it stands for every path that begins so."""


def entrances_of(nodes: Value) -> tuple[Entrance, ...]:
    found = [
        Entrance(
            _trigger(node, kind),
            label(node["id"].text),
            _methods(node),
            _path(node) if kind in CALLED_KINDS else None,
        )
        for node in nodes.elements(MAX_NODES)
        if not node["disabled"] and (kind := _kind(node))
    ]
    return tuple(found[:MAX_TRIGGERS])


def _kind(node: Value) -> TriggerKind | None:
    node_type, parameters = node["type"].text, node["parameters"]
    if _KINDS.get(node_type) == "chat" and not (parameters["public"] or parameters["availableInChat"]):
        return None  # It can be used only in the editor.
    if node_type in _KINDS or kind_of(node_type) != "trigger":
        return _KINDS.get(node_type)
    # For a type that is not listed: the editor gives each poller its times, and each webhook an id.
    if parameters["pollTimes"].is_object:
        return "poller"
    return "webhook" if node["webhookId"].text else "listener"


def _trigger(node: Value, kind: TriggerKind) -> Trigger:
    parameters = node["parameters"]
    url = "" if kind in CALLED_KINDS else parameters["feedUrl"].text or parameters["url"].text
    credentials = (label(used["name"].text) for _, used in node["credentials"].members(1))
    rules = _poll_times(parameters["pollTimes"]) if kind == "poller" else schedules_of(node.in_a_list())
    name, node_type = label(node["name"].text), label(node["type"].text)
    return _shared(
        Trigger(name, intern(node_type), kind, host_of(url), next(credentials, None) or None, rules)
    )


@lru_cache(maxsize=512)
def _shared(trigger: Trigger) -> Trigger:
    """One copy of equal triggers."""
    return trigger


def _methods(node: Value) -> tuple[str, ...]:
    if node["type"].text != CORE + "webhook":
        return ()
    given = node["parameters"]["httpMethod"]
    if not given:
        return ("GET", "POST") if node["parameters"]["multipleMethods"] else ("GET",)
    named = {given.text, *(method.text for method in given.elements(len(METHODS)))}
    return tuple(method for method in METHODS if method in named)


def _path(node: Value) -> str | None:
    parameters, webhook_id = node["parameters"], node["webhookId"].text
    if not webhook_id:
        return None
    if node["type"].text not in (CORE + "webhook", CORE + "formTrigger"):
        return f"{webhook_id}/"
    path = (parameters["path"].text or parameters["options"]["path"].text).strip().strip("/")
    if path.startswith("="):
        return None
    return f"{webhook_id}/" if "/:" in f"/{path}" else path[:500] or webhook_id


def _poll_times(times: Value) -> tuple[Schedule, ...]:
    """Empty unless every rule can be read."""
    items = times["item"].elements(MAX_RULES) if times.is_object else [Value({"mode": "everyMinute"})]
    with suppress(KeyError, ValueError):
        return tuple(_poll_rule(item) for item in items)
    return ()


def _poll_rule(item: Value) -> Schedule:
    """n8n leaves out each parameter that has its default, and picks the second at random."""

    def given(name: str, default: int) -> int:
        return int(item[name].text or (default if item[name].number is None else item[name].number or 0))

    mode, every = item["mode"].text or "everyDay", given("value", 2)
    minute, hour = given("minute", 0), given("hour", 14)
    cron, spread_seconds = {
        "everyMinute": ("* * * * *", 59),
        "everyHour": (f"{minute} * * * *", 59),
        "everyDay": (f"{minute} {hour} * * *", 59),
        "everyWeek": (f"{minute} {hour} * * {given('weekday', 1)}", 59),
        "everyMonth": (f"{minute} {hour} {given('dayOfMonth', 1)} * *", 59),
        "everyX": (f"*/{every} * * * *", 59)
        if item["unit"].text == "minutes"
        else (f"0 */{every} * * *", 3599),
        "custom": (item["cronExpression"].text or "* * * * * *", 0),
    }[mode]
    rule = {"interval": [{"field": "cronExpression", "expression": cron}]}
    [schedule] = schedules_of(Value([{"type": CORE + "scheduleTrigger", "parameters": {"rule": rule}}]))
    return replace(schedule, spread_seconds=spread_seconds)

"""The parts of a workflow's definition that decide how long it can hold a slot."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from sys import intern

from n8n_vitals.collectors.payloads.flatted import Value, label
from n8n_vitals.collectors.payloads.nodes import AI, CODE_TYPES, CORE, MAX_NODES, Node, describe, url_of
from n8n_vitals.collectors.payloads.schedules import schedules_of
from n8n_vitals.collectors.payloads.triggers import Entrance, entrances_of
from n8n_vitals.model.readings.executions import Step
from n8n_vitals.model.schedules import Schedule

MAX_STEPS = 30

_SCHEDULES = {CORE + "scheduleTrigger", CORE + "cron", CORE + "interval"}
_SELECTING = {
    CORE + name
    for name in ("if", "switch", "filter", "merge", "removeDuplicates", "compareDatasets", "dataTable")
}
_ENTRANCES = {CORE + "webhook", CORE + "formTrigger", AI + "chatTrigger"}


@dataclass(frozen=True, slots=True)
class Definition:
    """Its paths stay in memory: a webhook's path is often its only secret."""

    caller_waits: bool
    scheduled: bool
    webhook_paths: tuple[str, ...]
    steps: tuple[Step, ...]
    called_paths: tuple[str | None, ...] = ()
    """For each step, the webhook path that its URL names. Empty if none does."""
    schedules: tuple[Schedule, ...] = ()
    entrances: tuple[Entrance, ...] | None = ()
    has_error_trigger: bool = False

    def linked_steps(self, workflow_by_path: Mapping[str, str]) -> tuple[Step, ...]:
        if not self.called_paths:
            return self.steps
        return tuple(
            replace(step, calls_webhook=True, target_workflow_id=workflow_by_path[path])
            if path is not None and path in workflow_by_path
            else step
            for step, path in zip(self.steps, self.called_paths, strict=True)
        )


def definition_of(nodes: Value) -> Definition:
    caller_waits = scheduled = selects = agent_continues = False
    paths, steps, called_paths = [], [], []
    for node in nodes.elements(MAX_NODES):
        if node["disabled"]:
            continue
        about, parameters = describe(node), node["parameters"]
        scheduled |= about.type in _SCHEDULES
        selects |= about.type in _SELECTING
        agent_continues |= about.continues and about.kind == "compute" and about.type.startswith(AI)
        if about.type in _ENTRANCES:
            default = "lastNode" if about.type == AI + "chatTrigger" else "onReceived"
            mode = parameters["responseMode"].text or parameters["options"]["responseMode"].text or default
            caller_waits |= mode in ("lastNode", "responseNode", "responseNodes")
        if about.type == CORE + "webhook":
            paths.append(parameters["path"].text.strip("/") or node["webhookId"].text)
        if about.kind in ("call", "sleep", "subworkflow") or about.type in CODE_TYPES:
            target = _sub_workflow(parameters) if about.kind == "subworkflow" else None
            step = Step(
                intern(label(node["name"].text)),
                intern(about.type),
                about.kind,
                about.host and intern(about.host),
                about.retries,
                target_workflow_id=target,
                credential=about.credential,
                digest=_digest(parameters, about),
                continues=about.continues,
                detaches=about.kind == "subworkflow" and _does_not_wait(parameters),
            )
            called = re.search(r"(?:/|\}\})webhook/([^?#\s]+)", url_of(node)[:2000])
            steps.append(step)
            called_paths.append(called[1].strip("/") if called else None)
    del steps[MAX_STEPS:], called_paths[MAX_STEPS:]
    if agent_continues:  # An agent or a chain that goes on past an error does so for its model too.
        steps = [replace(step, continues=True) if step.type.startswith(AI) else step for step in steps]
    if selects:
        steps = [replace(step, may_be_skipped=True) for step in steps]
    return Definition(
        caller_waits,
        scheduled,
        tuple(paths),
        _shared(tuple(steps)),
        tuple(called_paths) if any(called_paths) else (),
        schedules_of(nodes),
        entrances_of(nodes),
        has_error_trigger=any(
            node["type"].text == CORE + "errorTrigger" for node in nodes.elements(MAX_NODES)
        ),
    )


@lru_cache(maxsize=512)
def _shared(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """One copy of equal steps. A deployment with thousands of workflows has many copies of a few."""
    return steps


def _digest(parameters: Value, about: Node) -> str:
    """Sixteen bits show an edit, and are too few to give away the parameters, which may hold secrets."""
    retries = f"{about.tries} {about.pause_seconds}" if about.retries else ""
    return intern(hashlib.blake2s(parameters.canonical() + retries.encode(), digest_size=2).hexdigest())


def _does_not_wait(parameters: Value) -> bool:
    """n8n waits unless the option is there and switched off."""
    return parameters["options"]["waitForSubWorkflow"].canonical() == b"false"


def _sub_workflow(parameters: Value) -> str | None:
    target = parameters["workflowId"].text or parameters["workflowId"]["value"].text
    return target if re.fullmatch(r"[\w-]{1,36}", target, re.ASCII) else None

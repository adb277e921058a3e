"""The triggers that n8n's own records and metrics show to be failing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from n8n_vitals.diagnosis.baselines.polls import Streak, pollers_of
from n8n_vitals.diagnosis.baselines.refused_calls import Refusals
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.readings.triggers import TriggerError, TriggerFault
from n8n_vitals.model.triggers import CALLED_KINDS, Trigger

RETRY_SECONDS = 10.0
"""n8n 1.x tries again at once to start a trigger that has lost its connection."""
FIRED_SINCE_SECONDS = 10.0
"""A run that began this long after a fault shows that its trigger works after all."""

CLOSING_SECONDS = 120.0
"""An acknowledged finding must have closed before its silence runs out."""

SHARED_POLLERS = 3
"""So many pollers of one service, and most of them, do not fail at once by chance."""

REFUSALS = 3
REFUSALS_SECONDS = 20.0
"""Refusals must be seen in so many readings, and over this long."""
REFUSED_SHARE = 0.2
CALLERS_GONE_SECONDS = 90.0
"""Without a further refusal for this long, and for three of their usual gaps, the callers have given up."""

Reason = Literal["not_started", "poll_errors", "webhook_unregistered", "webhook_errors", "switched_off"]


@dataclass(frozen=True, slots=True)
class Fault:
    workflow_id: str
    reason: Reason
    triggers: tuple[Trigger, ...]
    """Empty if it is not known which of the workflow's triggers it is."""
    since: float
    cause: TriggerError | None = None
    hangs: bool = False
    still_fires: bool = False
    """It has no registration, but n8n's cache still knows it."""
    by_person: bool = False
    """Someone unpublished it, and only its callers make that a fault."""
    streak: Streak | None = None
    refusals: Refusals | None = None


def find_faults(view: BaselineView) -> list[Fault]:
    """A trigger that did not start has no other fault, and a fault that n8n records explains its 404s."""
    refused = list(_refused(view))
    faults: list[Fault] = []
    taken: set[tuple[str, str]] = set()
    for fault in (
        *_not_started(view),
        *_switched_off(view),
        *_unregistered(view),
        *_failed_polls(view),
        *refused,
    ):
        free = tuple(trigger for trigger in fault.triggers if (fault.workflow_id, trigger.node) not in taken)
        if free or not fault.triggers:
            taken.update((fault.workflow_id, trigger.node) for trigger in free)
            faults.append(replace(fault, triggers=free))
    by_workflow = {fault.workflow_id: fault.refusals for fault in refused if fault.reason != "webhook_errors"}
    return [
        replace(fault, refusals=by_workflow[fault.workflow_id], still_fires=False)
        if fault.workflow_id in by_workflow and not (fault.refusals or fault.streak)
        else fault
        for fault in faults
    ]


def service_of(trigger: Trigger) -> str:
    return trigger.host or trigger.type


def _recorded(view: BaselineView, reason: Reason) -> Iterator[tuple[Workflow, TriggerFault]]:
    for fault in view.trigger_records.faults if view.trigger_records else ():
        workflow = view.workflows.get(fault.workflow_id)
        if fault.reason == reason and workflow and workflow.active:
            yield workflow, fault


def _has_fired(view: BaselineView, workflow: Workflow, trigger: Trigger, since: float) -> bool:
    return (view.logs.triggers.seen.firings.seen_at(workflow, trigger) or 0.0) > since + FIRED_SINCE_SECONDS


def _not_started(view: BaselineView) -> Iterator[Fault]:
    shift = view.executions.shift_seconds if view.executions else 0.0
    found = [
        Fault(w.id, "not_started", f.triggers, (f.since_stamp or view.now) + shift, f.cause, f.hangs)
        for w, f in _recorded(view, "not_started")
    ]
    listed = view.window.last_success("workflows")
    is_in_tables = view.trigger_records is not None and "starts" in view.trigger_records.read
    if listed and view.fleet and view.fleet.failed_starts and not is_in_tables:
        # A workflow whose publishing fails before someone's eyes is unpublished, which the next list shows.
        found += [
            Fault(workflow_id, "not_started", (), at)
            for workflow_id, at in view.logs.triggers.first_seen_at.get("not_started", {}).items()
            if at < listed.at and view.now - at >= RETRY_SECONDS
        ]
    for fault in found:
        workflow = view.workflows.get(fault.workflow_id)
        if workflow is None or not workflow.active:
            continue
        # A webhook's registration outlasts a restart, and a schedule has no service to fail on.
        every = workflow.triggers or ()
        likely = (
            fault.triggers
            or [trigger for trigger in every if trigger.kind in ("poller", "listener")]
            or [trigger for trigger in every if trigger.kind not in CALLED_KINDS]
            or every
        )
        quiet = tuple(trigger for trigger in likely if not _has_fired(view, workflow, trigger, fault.since))
        if quiet or not likely:
            yield replace(fault, triggers=quiet, since=min(view.now, fault.since))


def _unregistered(view: BaselineView) -> Iterator[Fault]:
    first_seen_at = view.logs.triggers.first_seen_at.get("webhook_unregistered", {})
    for workflow, fault in _recorded(view, "webhook_unregistered"):
        since = first_seen_at.get(workflow.id, view.now)
        lately = max(since - FIRED_SINCE_SECONDS, view.now - CALLERS_GONE_SECONDS) - FIRED_SINCE_SECONDS / 2
        still_fires = all(_has_fired(view, workflow, trigger, lately) for trigger in fault.triggers)
        yield Fault(workflow.id, "webhook_unregistered", fault.triggers, since, still_fires=still_fires)


def _switched_off(view: BaselineView) -> Iterator[Fault]:
    for workflow_id, entry in view.logs.triggers.switched_off.items():
        if entry.silenced_until is None or view.now < entry.silenced_until - CLOSING_SECONDS:
            yield Fault(workflow_id, "switched_off", entry.triggers, entry.at)


def _failed_polls(view: BaselineView) -> Iterator[Fault]:
    faults = [
        Fault(
            workflow_id,
            "poll_errors",
            tuple(poller for poller in pollers_of(view.workflows[workflow_id]) if poller.node == node),
            streak.first_at,
            streak.cause,
            streak=streak,
        )
        for workflow_id, streaks in view.logs.triggers.polls.streaks.items()
        if workflow_id in view.workflows
        for node, streak in streaks.items()
    ]
    failing = Counter(service_of(trigger) for fault in faults for trigger in fault.triggers)
    shared = {service for service, count in failing.items() if count >= SHARED_POLLERS}
    if shared:
        pollers = Counter(service_of(p) for workflow in view.workflows.values() for p in pollers_of(workflow))
        shared = {service for service in shared if 2 * failing[service] > pollers[service]}
    for fault in faults:
        if (fault.streak and fault.streak.is_confirmed) or shared.intersection(
            map(service_of, fault.triggers)
        ):
            yield fault


def _refused(view: BaselineView) -> Iterator[Fault]:
    seen = view.logs.triggers.seen
    if not seen.calls.by_trigger:
        return
    open_runs = Counter[str]()
    for entry in view.executions.open_counts if view.executions else ():
        open_runs[entry.workflow_id] += entry.count * (entry.mode == "webhook" and entry.status != "waiting")
    for (workflow_id, trigger), calls in seen.calls.by_trigger.items():
        if (workflow := view.workflows.get(workflow_id)) is None:
            continue
        refusals = calls.refusals(workflow_answers=workflow.caller_waits, open_runs=open_runs[workflow_id])
        if not _go_on(refusals, view.now):
            continue
        called = tuple(t for t in workflow.triggers or () if t.kind in CALLED_KINDS)
        triggers = (
            tuple(t for t in called if trigger and t.node == trigger.node) or called[: len(called) == 1]
        )
        fault = Fault(workflow_id, "webhook_errors", triggers, calls.since, refusals=refusals)
        if 2 * refusals.not_found < refusals.refused:
            yield from [fault] * workflow.active
        elif workflow.active:
            yield replace(fault, reason="webhook_unregistered")
        elif seen.firings.has_run(workflow_id):  # Calls to a draft that has never run are someone's tests.
            yield replace(
                fault, reason="switched_off", triggers=(trigger,) if trigger else (), by_person=True
            )


def _go_on(refusals: Refusals, now: float) -> bool:
    times = refusals.times
    if min(len(times), refusals.refused) < REFUSALS or refusals.refused < REFUSED_SHARE * refusals.calls:
        return False
    span = times[-1] - times[0]
    return span >= REFUSALS_SECONDS and now - times[-1] <= max(
        CALLERS_GONE_SECONDS, 3 * span / (len(times) - 1)
    )

"""What n8n's own records say of each trigger, in words."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.polls import IN_A_ROW
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.judgements import Judgement
from n8n_vitals.diagnosis.evidence.trigger_faults import Fault
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.triggers import CALLED_KINDS, Health, Trigger

_ONLY_LOG_ERRORS = frozenset({"n8n-nodes-base.gmailTrigger", "n8n-nodes-base.microsoftOutlookTrigger"})

Witnesses = frozenset[str]
"""The records that can be read now, and `calls` if n8n counts its answers."""


def witnesses(view: BaselineView) -> Witnesses:
    found: set[str] = {*view.trigger_records.read, "polls"} if view.trigger_records else set()
    if view.fleet and view.fleet.failed_starts is not None:
        found.add("starts")
    if view.probes and view.probes.calls is not None:
        found.add("calls")
    return frozenset(found)


def without_a_fault(workflow: Workflow, trigger: Trigger, known: Witnesses) -> tuple[Health, str]:
    """What it means that nothing speaks against a trigger."""
    if trigger.kind in CALLED_KINDS:
        if "registrations" not in known:
            return "unjudged", "n8n's registrations of webhooks cannot be read."
        if "calls" in known:
            return "working", "n8n has registered it, and its metrics show no calls being refused."
        return "working", "n8n has registered it. Only n8n's webhook metrics would show refused calls."
    if trigger.kind == "schedule":
        if trigger.schedules:
            return "working", "It has not missed a time that its rule gives."
        return "unjudged", "Its rule cannot be read, so it is not known when it is due."
    if "starts" not in known:
        return "unjudged", "There is no record to read of whether n8n has started it."
    if trigger.kind == "listener":
        return "unjudged", "n8n has no failed start on record, but does not record whether it still listens."
    if trigger.type in _ONLY_LOG_ERRORS:
        return "unjudged", "This kind of trigger writes a failed poll only to n8n's log."
    if not workflow.saves_trigger_errors:
        return "unjudged", "Its workflow does not save failed executions, so a failed poll leaves no record."
    if "polls" not in known:
        return "unjudged", "n8n's failed polls cannot be read."
    return "working", "n8n has no failed start on record, and its polls leave no errors."


def judge_faults(view: BaselineView, faults: list[Fault]) -> Iterator[Judgement]:
    for fault in faults:
        for trigger in fault.triggers:
            yield Judgement(
                fault.workflow_id, trigger.node, "failing", _basis(fault), fault.reason, fault.since
            )
        if not fault.triggers and (workflow := view.workflows.get(fault.workflow_id)):
            basis = "One of this workflow's triggers is failing, and n8n does not show which."
            kinds = {"poller"} if fault.streak else CALLED_KINDS
            yield from (
                Judgement(workflow.id, trigger.node, "unjudged", basis, has_doubt=True)
                for trigger in workflow.triggers or ()
                if trigger.kind in kinds
            )
    basis = f"Its last poll failed. It counts as failing after {IN_A_ROW} in a row."
    for workflow_id, streaks in view.logs.triggers.polls.streaks.items():
        yield from (Judgement(workflow_id, node, "unjudged", basis, has_doubt=True) for node in streaks)


def judge_schedules(view: BaselineView) -> Iterator[Judgement]:
    is_exact = view.executions is not None and view.executions.outcomes_exact
    for watched in view.logs.schedules.seen.missed:
        workflow, due = watched.workflow, watched.expectation
        if due is None:
            continue
        # Without n8n's statistics, a run is seen only while we watch, and only if it is saved.
        was_watched = view.saves_successes(workflow.id) and view.now - due.due_at < view.watched_seconds
        for trigger in workflow.triggers or ():
            if trigger.kind != "schedule" or due.rule not in trigger.schedules:
                continue
            if is_exact or was_watched:
                basis = "It was due, and no run started."
                yield Judgement(workflow.id, trigger.node, "silent", basis, "schedule_missed", due.due_at)
            else:
                basis = "Without n8n's statistics, it is not known whether it ran when it was due."
                yield Judgement(workflow.id, trigger.node, "unjudged", basis, has_doubt=True)


def _basis(fault: Fault) -> str:
    match fault.reason:
        case "not_started" if fault.hangs:
            return "n8n is trying to start it, and gets no answer."
        case "not_started":
            return "n8n has recorded that it could not start it."
        case "poll_errors":
            return "Its latest polls have failed."
        case "switched_off" if fault.by_person:
            return "Its workflow is unpublished, and n8n's metrics show that callers still get 404."
        case "switched_off":
            return "n8n unpublished its workflow after runs of it had crashed."
        case "webhook_unregistered" if fault.refusals:
            return "n8n's metrics show that its callers get 404."
        case "webhook_unregistered":
            return "n8n's database has no registration for it."
        case "webhook_errors":
            return "n8n's metrics show that calls are refused before a run starts."

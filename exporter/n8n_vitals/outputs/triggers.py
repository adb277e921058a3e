"""The triggers' states in words, for the pages, the API and the report. None is judged here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from n8n_vitals.model.catalogue import KINDS
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.report import SEVERITY_LEVELS, Finding, Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.triggers import Health, TriggerCount, TriggerKind, TriggerState
from n8n_vitals.model.units import counted, number
from n8n_vitals.outputs.status import iso

STATE_NAMES: dict[Health, str] = {
    "failing": "Failing",
    "silent": "Silent",
    "unjudged": "Cannot be judged",
    "working": "Working",
}
BROKEN: tuple[Health, ...] = ("failing", "silent")

_AT_THE_DOOR = {*(kind.id for kind in KINDS.values() if kind.stage == "intake"), "enqueue_failing"}


@dataclass(frozen=True, slots=True)
class Answer:
    """To the question whether work is still getting in."""

    status: Literal["critical", "warning", "silenced", "unknown", "ok"]
    summary: str


@dataclass(slots=True)
class Unstored:
    """A trigger that was published at a past moment. History did not keep its state."""

    workflow_id: str
    workflow: str
    node: str
    type: str
    kind: TriggerKind
    state: None = None
    basis: None = None
    reason: None = None
    since: None = None
    last_fired_at: None = None
    next_due_at: None = None


def every_trigger(snapshot: Snapshot) -> Sequence[TriggerState | Unstored]:
    if snapshot.triggers is not None:
        return snapshot.triggers
    broken = stored_states(snapshot)
    listed = {(it.workflow_id, it.node) for it in broken}
    others = (
        Unstored(workflow.id, workflow.name or workflow.id, trigger.node, trigger.type, trigger.kind)
        for workflow in snapshot.workflows.workflows
        for trigger in workflow.triggers or ()
        if (workflow.id, trigger.node) not in listed
    )
    return [*broken, *sorted(others, key=lambda it: it.workflow)]


def stored_states(snapshot: Snapshot) -> tuple[TriggerState, ...]:
    """The worst first. Of a past moment, only the first few that were broken are known."""
    if snapshot.triggers is not None:
        return snapshot.triggers
    return snapshot.report.triggers.broken if snapshot.report.triggers else ()


def state_as_json(state: TriggerState | Unstored) -> dict[str, Any]:
    values = {field.name: getattr(state, field.name) for field in fields(Unstored)}
    times = ("since", "last_fired_at", "next_due_at")
    return values | {name: iso(values[name]) for name in times if values[name] is not None}


def by_state(counts: Iterable[TriggerCount]) -> dict[Health, int]:
    totals = dict.fromkeys(get_args(Health), 0)
    for one in counts:
        totals[one.state] += one.count
    return totals


def intake_findings(report: Report) -> list[Finding]:
    """Those that keep work from getting in, or explain one that does. The loudest is first."""
    found = (
        finding
        for finding in report.findings
        if finding.severity != "info"
        and any(it.id in _AT_THE_DOOR for it in (finding, *finding.consequences))
    )
    return sorted(found, key=lambda finding: (finding.muted is not None, -SEVERITY_LEVELS[finding.severity]))


def workflows_of(finding: Finding) -> set[str]:
    """The ids of those that it names or harms. Empty if it concerns n8n as a whole."""
    named = {finding.subject.get("workflow_id", ""), *(harm.workflow_id for harm in finding.harms)}
    return set() if finding.outage else named - {""}


def in_words(totals: Mapping[Health, int]) -> str:
    """Such as `2 of 40 triggers are failing, and 1 is silent`. It has no full stop."""
    everything = counted(total := sum(totals.values()), "trigger")
    if not total:
        return "No trigger is published"
    if totals["unjudged"] == total:
        return f"None of the {everything} can be judged" if total > 1 else "The one trigger cannot be judged"
    shown = [state for state in BROKEN if totals[state]] or ["working"]
    shown += ["unjudged"] if totals["unjudged"] else []
    parts = []
    for state in shown:
        count, verb = totals[state], "is" if totals[state] == 1 else "are"
        subject = number(count) if parts else f"{number(count)} of {everything}"
        if count == total:
            subject = f"All {everything}" if total > 1 else "The one trigger"
        parts.append(f"{subject} cannot be judged" if state == "unjudged" else f"{subject} {verb} {state}")
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def answer(snapshot: Snapshot, totals: Mapping[Health, int], findings: Sequence[Finding]) -> Answer:
    """For some or all of the triggers, with those of `intake_findings` that concern them.

    Work can fail to get in while no trigger is broken: main may be down, or n8n may have unpublished the
    workflow. So the findings count too.
    """
    report, is_broken = snapshot.report, any(totals[state] for state in BROKEN)
    if findings:
        lead = findings[0]
        text = in_words(totals) if is_broken and not lead.outage else lead.summary
        if lead.muted is not None:
            return Answer("silenced", text)
        return Answer("critical" if lead.severity == "critical" else "warning", text)
    if is_broken:
        return Answer("warning", in_words(totals))
    if report.triggers is None or report.status == "unknown" or not snapshot.reading(ExecutionsReading):
        return Answer("unknown", "It is not known whether work is getting in")
    if report.triggers.unread_workflows and not any(totals.values()):
        return Answer("unknown", "It is not known which triggers are published")
    return Answer("ok" if totals["working"] else "unknown", in_words(totals))

"""What a period's report says of the triggers."""

from collections import Counter
from dataclasses import dataclass

from n8n_vitals.model.report import Finding
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.triggers import Health, TriggerState
from n8n_vitals.model.units import counted, duration
from n8n_vitals.outputs.triggers import (
    BROKEN,
    STATE_NAMES,
    answer,
    by_state,
    intake_findings,
    stored_states,
    workflows_of,
)

LISTED_TRIGGERS = 5
NOT_COUNTED = "History does not count the triggers of one tag or project"


@dataclass(frozen=True, slots=True)
class TriggerReview:
    sampled_at: float
    summary: str
    counts: dict[Health, int] | None
    """None for a tag or a project at a past time: history counts only all triggers together."""
    broken: tuple[TriggerState, ...]
    """The first few. These, the counts and the summary are as of `sampled_at`."""
    unread_workflows: int
    incident_count: int
    incident_seconds: float

    @property
    def notes(self) -> list[str]:
        notes = ["No trigger had an incident in this period."]
        if self.incident_count:
            incidents = counted(self.incident_count, "incident")
            notes = [f"Triggers had {incidents}, open for {duration(self.incident_seconds)} in all."]
        if self.unread_workflows:
            unread = counted(self.unread_workflows, "published workflow")
            notes.append(f"The triggers of {unread} could not be read.")
        return notes


def is_about_triggers(finding: Finding) -> bool:
    """A deadline asks for a success, and can be missed while the trigger works."""
    ids = {it.id for it in (finding, *finding.consequences)}
    return "trigger_failing" in ids or ("workflow_silent" in ids and finding.reason != "deadline_missed")


def concerns(finding: Finding, chosen: frozenset[str] | None) -> bool:
    named = workflows_of(finding)
    return chosen is None or not named or not chosen.isdisjoint(named)


def review_triggers(
    snapshot: Snapshot, chosen: frozenset[str] | None, incident_count: int, incident_seconds: float
) -> TriggerReview | None:
    if (summary := snapshot.report.triggers) is None:
        return None
    states, findings = stored_states(snapshot), intake_findings(snapshot.report)
    counts: dict[Health, int] | None = by_state(summary.counts)
    unread = summary.unread_workflows
    if chosen is not None:
        states = tuple(it for it in states if it.workflow_id in chosen)
        findings = [it for it in findings if concerns(it, chosen)]
        found = Counter(it.state for it in states)
        counts = None if snapshot.triggers is None else {state: found[state] for state in STATE_NAMES}
        unread = sum(w.active and w.triggers is None for w in snapshot.workflows.workflows if w.id in chosen)
    return TriggerReview(
        snapshot.report.sampled_at,
        answer(snapshot, counts, findings).summary if counts else NOT_COUNTED,
        counts,
        tuple(it for it in states[:LISTED_TRIGGERS] if it.state in BROKEN),
        unread,
        incident_count,
        incident_seconds,
    )

"""How a week went, or any other period. The page, the command and the scheduled message all show this."""

from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.history import History, Incident, Totals
from n8n_vitals.model.run_log import FailureGroup
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.units import counted, duration
from n8n_vitals.outputs.failure_text import cause_text, fingerprint
from n8n_vitals.outputs.period_report.figures import Figures, WorkflowRow, summed, workflow_rows
from n8n_vitals.outputs.period_report.limits import NearestLimit, nearest_limit
from n8n_vitals.outputs.period_report.selection import EVERYTHING, Selection
from n8n_vitals.outputs.period_report.shifts import Shift, largest_shifts
from n8n_vitals.outputs.period_report.triggers import (
    TriggerReview,
    concerns,
    is_about_triggers,
    review_triggers,
)

LISTED_INCIDENTS = 10
LISTED_FAILURES = 5
MAX_INCIDENTS = 300
LATE_SECONDS = 300
"""A scheduled report is made a few samples after its period."""
COMPARABLE = 0.5
"""Two periods are compared only if runs were counted for at least this part of each."""


@dataclass(frozen=True, slots=True)
class IncidentRow:
    id: str
    title: str
    summary: str
    severity: str
    started_at: float
    ended_at: float | None
    seconds: float


@dataclass(frozen=True, slots=True)
class FailureRow:
    workflow_id: str
    workflow: str
    node: str | None
    cause: str
    count: int
    is_exact: bool
    is_new: bool | None


@dataclass(frozen=True, slots=True)
class PeriodReport:
    start: float
    end: float
    selection: Selection
    counted_seconds: float
    figures: Figures | None
    """None where runs could not be counted at all."""
    before: Figures | None
    """The period of the same length before this one."""
    wait_limit_seconds: float
    incident_count: int
    incident_seconds: float
    """With at least one open."""
    incidents: tuple[IncidentRow, ...]
    """The worst and longest, in order of time."""
    triggers: TriggerReview | None
    """None where nothing is known of them."""
    failures: tuple[FailureRow, ...]
    shifts: tuple[Shift, ...]
    limit: NearestLimit | None
    notes: tuple[str, ...]
    workflows: tuple[WorkflowRow, ...]
    """Those that ran, the busiest first."""


def build_report(
    history: History, snapshot: Snapshot, start: float, end: float, selection: Selection = EVERYTHING
) -> PeriodReport:
    """Raises `SelectionError`. Names, tags and projects are those of the snapshot."""
    chosen = selection.workflow_ids(snapshot)
    names = history.deleted_workflow_names() | snapshot.workflow_names()
    totals, earlier = history.totals_and_before(start, end)
    # Where history is thinned, the period is the nearest that totals are known for.
    if history.run_log.counted_seconds(*sorted((start, totals.start))) or totals.start < start:
        start = totals.start if totals.observed_seconds else start
    if totals.observed_seconds and history.run_log.counted_seconds(totals.end, end):
        end = totals.end
    then = snapshot if abs(snapshot.report.sampled_at - end) <= LATE_SECONDS else history.at(end)
    rows = workflow_rows(totals, snapshot, names, chosen)
    before, shifts = None, list[Shift]()
    if min(totals.observed_seconds, earlier.observed_seconds) >= COMPARABLE * (end - start):
        earlier_rows = workflow_rows(earlier, snapshot, names, chosen)
        before = summed(earlier_rows, earlier)
        shifts = largest_shifts(rows, earlier_rows, totals.observed_seconds / earlier.observed_seconds)

    alerted = [
        incident
        for incident in history.incidents_as_of(start, end, MAX_INCIDENTS, only_within=True)
        if incident.alert_level > 1 and _concerns(incident, chosen)
    ]
    incidents = [_incident_row(incident, end) for incident in alerted]
    of_triggers = [row for row, it in zip(incidents, alerted, strict=True) if is_about_triggers(it.finding)]
    worst = sorted(incidents, key=lambda it: (it.severity != "critical", -it.seconds))[:LISTED_INCIDENTS]
    failed = {id: row.failed for id, row in rows.items() if row.failed}
    failures = history.run_log.most_frequent_failures(
        totals.start, totals.end, chosen, LISTED_FAILURES, failed
    )
    return PeriodReport(
        start,
        end,
        selection,
        totals.observed_seconds,
        summed(rows, totals) if totals.observed_seconds else None,
        before,
        snapshot.deployment.max_wait_seconds,
        len(incidents),
        _open_seconds(incidents, start, end),
        tuple(sorted(worst, key=lambda it: it.started_at)),
        review_triggers(then, chosen, len(of_triggers), _open_seconds(of_triggers, start, end))
        if then
        else None,
        tuple(_failure_row(group, names) for group in failures),
        tuple(shifts),
        nearest_limit(history, then, start, end),
        tuple(_notes(history, totals, rows, start, end)),
        tuple(sorted(rows.values(), key=lambda row: (-row.runs, row.name))),
    )


def _concerns(incident: Incident, chosen: frozenset[str] | None) -> bool:
    """One that names no workflow, such as a full database, concerns them all."""
    is_general = "workflow_id" not in incident.finding.subject and not is_about_triggers(incident.finding)
    return is_general or concerns(incident.finding, chosen)


def _incident_row(incident: Incident, end: float) -> IncidentRow:
    finding, ended_at = incident.finding, incident.ended_at
    return IncidentRow(
        incident.id,
        FINDING_TITLES.get(finding.id, finding.id),
        finding.summary,
        "critical" if incident.alert_level > 2 else "warning",
        incident.started_at,
        ended_at,
        (ended_at or end) - incident.started_at,
    )


def _open_seconds(incidents: list[IncidentRow], start: float, end: float) -> float:
    seconds, reached = 0.0, start
    for it in sorted(incidents, key=lambda it: it.started_at):
        seconds += max(0.0, (it.ended_at or end) - max(reached, it.started_at))
        reached = max(reached, it.ended_at or end)
    return seconds


def _failure_row(group: FailureGroup, names: dict[str, str]) -> FailureRow:
    cause = group.cause
    text = f"{cause_text(cause)} {fingerprint(cause)}".strip()
    text += ", and the run went on" if cause.outcome == "continued" else ""
    name = names.get(cause.workflow_id) or cause.workflow_id
    return FailureRow(cause.workflow_id, name, cause.node, text, group.count, group.is_exact, group.is_new)


def _notes(
    history: History, totals: Totals, rows: dict[str, WorkflowRow], start: float, end: float
) -> Iterator[str]:
    if 0 < totals.observed_seconds < 0.98 * (end - start):
        yield f"Runs were counted for {duration(totals.observed_seconds)} of these {duration(end - start)}."
    if totals.misses_unsaved_runs:
        yield (
            f"For {duration(totals.stored_seconds)} n8n-vitals was not running. Runs from that time were "
            "counted from what n8n had stored. Incidents and the use of AI models in that time are unknown."
        )
    if partial := sum(not row.known.has_counts for row in rows.values()):
        yield f"That time lacks the runs that n8n does not save, of {counted(partial, 'workflow')}."
    if unread := sum(not row.has_tokens for row in rows.values()):
        yield f"The AI tokens of {counted(unread, 'workflow')} are unknown: they were not saved or not read."
    if history.run_log.is_catching_up():
        yield "n8n-vitals is still reading n8n's stored runs, so these figures may grow."

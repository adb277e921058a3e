"""A workflow has gone silent."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from n8n_vitals.diagnosis.baselines import Rhythm
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import FindingType, need, need_executions
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.executions import BackfillReading, Workflow
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration


def _usual_hours(rhythm: Rhythm, hours: range) -> tuple[list[int], Confidence] | None:
    """Those of these hours in which it ran a week ago. With less history: those in which it ran on every
    day so far, unless a weekend, in any time zone, may have begun since."""
    if rhythm.first_hour <= hours.start - 168:
        weeks = [back for back in (168, 336) if rhythm.first_hour <= hours.start - back]
        return [hour for hour in hours if all(rhythm.ran_in(hour - back) for back in weeks)], "high"
    if rhythm.first_hour > hours.start - 24:
        return None
    days = range(24, hours.start - rhythm.first_hour + 1, 24)
    # Hour 0 of the epoch was a Thursday, so Friday noon to Monday noon UTC is hours 36 to 108 of a week.
    round_the_clock = all(rhythm.ran_in(hour) for hour in range(rhythm.first_hour, rhythm.last_hour))
    weekday = [hour for hour in hours if not 36 <= hour % 168 < 108 or (round_the_clock and len(hours) > 0)]
    return [hour for hour in weekday if all(rhythm.ran_in(hour - back) for back in days)], "medium"


def _silence(workflow: Workflow, rhythm: Rhythm, now: float) -> tuple[float, Confidence] | None:
    """Its usual gap between runs, if the present one is far longer and falls in its working hours."""
    gaps = sorted(later - earlier for earlier, later in pairwise(rhythm.starts_at))
    if len(gaps) < 5:
        return None
    last_at, gap = rhythm.starts_at[-1], median(gaps)
    longest = gaps[-1] if gaps[-1] < 3600 else gaps[round(0.85 * (len(gaps) - 1))]
    clockwork = workflow.scheduled and gaps[round(0.85 * (len(gaps) - 1))] <= 1.5 * gap + 5
    # Callers pause as they please, so a webhook gets far more patience than a schedule.
    patience = max(3 * longest, 40) if clockwork else max(4 * longest, 10 * gap, 1800)
    if now - last_at < patience:
        return None
    due_hour = int((last_at + gap) // 3600)
    if clockwork and due_hour == int(last_at // 3600) and (last_at + 2 * gap) % 1800 > 3 * gap:
        return gap, "high"  # A schedule's working hours end on the hour or the half hour, and this did not.
    usual = _usual_hours(rhythm, range(max(due_hour, int(now // 3600) - 167), int(now // 3600) + 1))
    if usual is None:
        regular = gaps[-1] <= 1.5 * gap + 5 and last_at - rhythm.first_hour * 3600 >= 2 * 3600
        return (gap, "low") if regular and not workflow.scheduled else None
    hours, confidence = usual
    # The hour of its last run and the present one may have been only partly working hours.
    whole = [hour for hour in hours if int(last_at // 3600) < hour < int(now // 3600)]
    around = range(int(last_at // 3600), int(now // 3600) + 2)
    inside = (found := _usual_hours(rhythm, around)) is not None and len(found[0]) == len(around)
    return (gap, confidence) if inside or len(whole) >= (1 if gap < 3600 else 2) else None


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_executions(context)
    need(context.workflows or None, "No workflow is known")
    backfill = context.window.last_known(BackfillReading)
    caught_up = context.watched_seconds > 600 or (backfill is not None and backfill.done)
    need(caught_up or None, "Stored executions are still being read")
    busy = {entry.workflow_id for entry in reading.open_counts if entry.status != "waiting"}
    for workflow in context.workflows.values():
        baseline = context.baselines.workflows.get(workflow.id)
        if not workflow.active or workflow.id in busy or baseline is None:
            continue
        if not baseline.rhythm.starts_at or context.now - baseline.rhythm.starts_at[-1] < 40:
            continue
        silence = _silence(workflow, baseline.rhythm, context.now)
        if silence is None:
            continue
        seconds = context.now - baseline.rhythm.starts_at[-1]
        finding = Finding(
            id="workflow_silent",
            key=f"workflow_silent:{workflow.id}",
            confidence=silence[1],
            summary=f"{workflow.name} is active, but has not run for {duration(seconds)}",
            subject=context.subject(workflow.id),
            evidence=(
                Evidence(
                    f"Its last {counted(len(baseline.rhythm.starts_at), 'run')} came about every "
                    f"{duration(silence[0])}",
                    "usual_gap_seconds",
                    silence[0],
                    "seconds",
                ),
            ),
            do=(
                "Check its trigger: read main's log for activation errors, and switch the workflow off "
                "and on."
                if workflow.scheduled
                else "Check that its caller is still sending, and that the webhook's URL still reaches n8n.",
            ),
            avoid=("More workers do not help: nothing of it reaches the queue.",),
        )
        yield Detection(finding, confirm_seconds=9, linger_seconds=0)


FINDING = FindingType(
    id="workflow_silent",
    title="A workflow has gone silent",
    stage="intake",
    when="An active workflow has missed several of its usual runs, in hours in which it ran on earlier"
    " days or weeks.",
    detect=detect,
    alert=alerts.WORKFLOW_TROUBLE,
)

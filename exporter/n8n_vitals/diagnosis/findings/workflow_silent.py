"""A workflow that did not run when its schedule, its deadline or its own past says that it should."""

import math
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median

from n8n_vitals.diagnosis.baselines.changes import threshold
from n8n_vitals.diagnosis.baselines.usual import Rhythm
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    Doubt,
    FindingType,
    need,
    need_executions,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.diagnosis.findings.missed_schedules import missed_deadlines, missed_schedules
from n8n_vitals.model.readings.executions import BackfillReading, Workflow
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration

WORKFLOWS_A_TICK = 500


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


def _is_regular(gaps: list[float]) -> bool:
    """Whether a timer sends the calls. Random ones do not come this evenly ten times in a row."""
    return len(gaps) >= 10 and gaps[0] >= median(gaps) / 2 - 5 and gaps[-1] <= 1.5 * median(gaps) + 5


def _longest_chance_gap(gaps: list[float], workflows: int) -> float:
    """After n random gaps, the next is over k times their mean with a chance of (1 + k/n)^-n."""
    gaps = [gap for gap in gaps if gap <= 20 * median(gaps)]  # A longer one is a night or a weekend.
    if _is_regular(gaps):
        return gaps[-1]
    mean = max(1.0, fmean(gaps))
    return mean * len(gaps) * math.expm1(threshold(7 * 24 * 3600 / mean, workflows) / len(gaps))


def _silence(
    workflow: Workflow, rhythm: Rhythm, now: float, workflows: int
) -> tuple[float, Confidence] | None:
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
        regular = _is_regular(gaps) and last_at - rhythm.first_hour * 3600 >= 2 * 3600
        return (gap, "low") if regular and not workflow.scheduled else None
    hours, confidence = usual
    if not clockwork and min(now - last_at, 3600 * len(hours)) < _longest_chance_gap(gaps, workflows):
        return None
    # The hour of its last run and the present one may have been only partly working hours.
    whole = [hour for hour in hours if int(last_at // 3600) < hour < int(now // 3600)]
    around = range(int(last_at // 3600), int(now // 3600) + 2)
    inside = (found := _usual_hours(rhythm, around)) is not None and len(found[0]) == len(around)
    return (gap, confidence) if inside or len(whole) >= (1 if gap < 3600 else 2) else None


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    if not context.workflows and context.failures("workflows"):
        raise Doubt("n8n's workflows cannot be read, so a missed schedule would go unnoticed")
    need(context.workflows or None, "No workflow is known")
    backfill = context.window.last_known(BackfillReading)
    caught_up = context.watched_seconds > 600 or (backfill is not None and backfill.done)
    found = [*missed_schedules(context, stored_runs_read=caught_up), *missed_deadlines(context)]
    if caught_up:
        found += _unusual_silences(context)
    if not found:
        need(caught_up or None, "Stored executions are still being read")
        if context.logs.schedules.seen.zone_is_wrong:
            raise CannotJudge(
                f"Schedules do not fire in the time zone {context.deployment.timezone}, so a missed one is "
                "reported a day late: give n8n-vitals main's GENERIC_TIMEZONE"
            )
    yield from found


def _unusual_silences(context: DiagnosisContext) -> Iterator[Detection]:
    """For the workflows of which only their past says when they should run."""
    busy = {entry.workflow_id for entry in need_executions(context).open_counts if entry.status != "waiting"}
    with_deadline = {deadline.workflow for deadline in context.deployment.deadlines}
    # A silence takes half an hour to show, so in a large deployment the workflows can take turns.
    turns = len(context.workflows) // WORKFLOWS_A_TICK + 1
    turn = int(context.now // context.deployment.interval_seconds) % turns
    for number, workflow in enumerate(context.workflows.values()):
        if number % turns != turn and f"workflow_silent:{workflow.id}" not in context.detected:
            continue
        baseline = context.baselines.workflows.get(workflow.id)
        if not workflow.active or workflow.id in busy or baseline is None:
            continue
        if workflow.schedules or workflow.id in with_deadline or workflow.name in with_deadline:
            continue
        starts_at = baseline.rhythm.starts_at
        if not starts_at or context.now - starts_at[-1] < 40:
            continue
        if silence := _silence(workflow, baseline.rhythm, context.now, len(context.baselines.workflows)):
            yield Detection(
                harming(_finding(context, workflow, starts_at, *silence), [workflow.id]),
                confirm_seconds=9,
                linger_seconds=0,
                trouble="silence",
            )


def _finding(
    context: DiagnosisContext,
    workflow: Workflow,
    starts_at: list[float],
    gap_seconds: float,
    confidence: Confidence,
) -> Finding:
    return Finding(
        id="workflow_silent",
        key=f"workflow_silent:{workflow.id}",
        confidence=confidence,
        summary=f"{workflow.name} is active, but has not run for {duration(context.now - starts_at[-1])}",
        subject=context.subject(workflow.id),
        evidence=(
            Evidence(
                f"Before that, its last {counted(len(starts_at), 'run')} started about every "
                f"{duration(gap_seconds)}",
                "usual_gap_seconds",
                gap_seconds,
                "seconds",
            ),
        ),
        do=(
            "Read main's log for an activation error, then unpublish the workflow and publish it again."
            if workflow.scheduled
            else "Check that its sender is still sending, and that the webhook's URL still reaches n8n.",
        ),
        avoid=("Do not add or restart workers. Nothing from this workflow has reached the queue.",),
    )


FINDING = FindingType(
    id="workflow_silent",
    when="A [Schedule Trigger did not fire, or a deadline has passed](schedules.md). Or another active "
    "workflow has missed several of its usual runs, in hours in which it ran on earlier days or weeks.",
    detect=detect,
    ok_without="found_later",
    alert=alerts.WORKFLOW_TROUBLE,
)

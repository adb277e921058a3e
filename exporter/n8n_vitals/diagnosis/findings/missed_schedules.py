"""The cases of `workflow_silent` that are known in advance: a Schedule Trigger's time, and a deadline."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from n8n_vitals.diagnosis.baselines.schedules import Watched
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, present
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.schedules import Deadline
from n8n_vitals.model.units import duration

MAX_SINGLY = 5
"""More missed schedules than this have one cause, and are one finding."""

_NOT_WORKERS = "Do not add or restart workers. Main fires schedules, and nothing has reached the queue."
_MADE_UP = "make up a missed run. n8n does that when main is back, if its durable scheduler is on."
_NOT_TWICE = "Do not run a workflow by hand while n8n may still make up its run. It would run twice."


def missed_schedules(context: DiagnosisContext, *, stored_runs_read: bool) -> Iterator[Detection]:
    exact = context.executions is not None and context.executions.outcomes_exact
    started_at = context.now - context.watched_seconds
    missed = [
        watched
        for watched in context.logs.schedules.seen.missed
        # Without n8n's statistics, a run is seen only while we watch, and only if it is saved.
        if (exact or context.saves_successes(watched.workflow.id))
        and (_due_at(watched) > started_at or (exact and stored_runs_read))
    ]
    lost = {watched.workflow.id for watched in missed if not _may_run_in_another_zone(context, watched)}
    if len(missed) > MAX_SINGLY:
        findings = [harming(_many_missed(context, missed), (it.workflow.id for it in missed), lost)]
    else:
        findings = [harming(_one_missed(context, it), [it.workflow.id], lost) for it in missed]
    yield from (Detection(finding, linger_seconds=0, trouble="silence") for finding in findings)


def _is_zone_assumed(context: DiagnosisContext, watched: Watched) -> bool:
    assert watched.expectation is not None
    is_known = context.logs.schedules.seen.is_zone_known(watched, context.deployment)
    return not (is_known or watched.expectation.rule.interval_seconds)


def _may_run_in_another_zone(context: DiagnosisContext, watched: Watched) -> bool:
    """Once it has run, a time that does not fit the assumed zone is allowed for."""
    has_run = context.logs.schedules.seen.last_run_at.get(watched.workflow.id, 0.0) > watched.since
    return _is_zone_assumed(context, watched) and not has_run


def missed_deadlines(context: DiagnosisContext) -> Iterator[Detection]:
    deadlines = context.deployment.deadlines
    if not deadlines or context.executions is None:
        return
    names = {deadline.workflow for deadline in deadlines}
    successes = context.logs.schedules.seen.last_success_at
    for workflow in (w for w in context.workflows.values() if w.id in names or w.name in names):
        last_at = successes.get(workflow.id)
        for deadline in (d for d in deadlines if d.workflow in (workflow.id, workflow.name)):
            start, end = deadline.last_period(context.now)
            watched = context.now - start <= context.watched_seconds
            # With no success on record, the deadline may have been set only just now.
            known = watched or (context.executions.outcomes_exact and last_at is not None)
            ended_in_sight = deadline.every_seconds is None and context.now - end <= context.watched_seconds
            if (last_at or 0) < start and (known or (ended_in_sight and context.executions.outcomes_exact)):
                finding = harming(_deadline_missed(context, workflow, deadline, last_at), [workflow.id])
                yield Detection(finding, confirm_seconds=9, linger_seconds=0, trouble="silence")
                break


def _due_at(watched: Watched) -> float:
    assert watched.expectation is not None
    return watched.expectation.due_at


def _is_made_up(context: DiagnosisContext, watched: Watched) -> bool:
    return watched.expectation is not None and watched.expectation.rule.makes_up and not context.is_1x


def _clock(at: float, zone: str) -> str:
    return f"{datetime.fromtimestamp(at, ZoneInfo(zone)):%H:%M on %-d %b} ({zone})"


def _one_missed(context: DiagnosisContext, watched: Watched) -> Finding:
    workflow, due_at, deployment = watched.workflow, _due_at(watched), context.deployment
    last_at = context.logs.schedules.seen.last_run_at.get(workflow.id)
    zone = workflow.timezone or deployment.timezone
    assumed, is_made_up = _is_zone_assumed(context, watched), _is_made_up(context, watched)
    return Finding(
        id="workflow_silent",
        key=f"workflow_silent:{workflow.id}",
        reason="schedule_missed",
        confidence="medium" if assumed else "high",
        since=due_at,
        summary=f"{context.name_of(workflow.id)} was due to run {duration(context.now - due_at)} ago, and "
        "did not start",
        subject=context.subject(workflow.id),
        evidence=(
            Evidence(
                f"Its Schedule Trigger was due at {_clock(due_at, zone)}",
                "overdue_seconds",
                context.now - due_at,
                "seconds",
            ),
            Evidence(
                f"It last ran {duration(context.now - last_at)} ago" if last_at else "It has never run",
                "silent_seconds",
                context.now - last_at if last_at else None,
                "seconds",
            ),
        ),
        do=(
            "If main was down at that time, nothing else is wrong. "
            + (f"This trigger is set to {_MADE_UP}" if is_made_up else "This trigger skips a missed run."),
            "Otherwise read main's log for an activation error, then unpublish the workflow and publish it "
            "again. That registers its trigger anew.",
            "Run it by hand if the missed run matters"
            + (", and has not started two minutes after main is back." if is_made_up else "."),
        ),
        avoid=present(_NOT_WORKERS, _NOT_TWICE if is_made_up else None),
        confirm=present(
            f"The time zone is n8n's default, {zone}. If main has another GENERIC_TIMEZONE, give it to "
            "n8n-vitals too."
            if assumed
            else None
        ),
    )


def _many_missed(context: DiagnosisContext, missed: list[Watched]) -> Finding:
    missed = sorted(missed, key=_due_at)
    first_at, made_up = _due_at(missed[0]), sum(_is_made_up(context, watched) for watched in missed)
    return Finding(
        id="workflow_silent",
        key="workflow_silent:schedules",
        reason="schedule_missed",
        since=first_at,
        summary=f"{len(missed):,} scheduled workflows did not start when they were due, the first "
        f"{duration(context.now - first_at)} ago",
        evidence=tuple(
            Evidence(
                f"{context.name_of(watched.workflow.id)} was due "
                f"{duration(context.now - _due_at(watched))} ago",
                "overdue_seconds",
                context.now - _due_at(watched),
                "seconds",
            )
            for watched in missed[:MAX_SINGLY]
        ),
        do=(
            "If main was down at those times, nothing else is wrong. "
            + (
                f"For {made_up:,} of them, the trigger is set to {_MADE_UP}"
                if made_up
                else "These triggers skip missed runs."
            ),
            "Otherwise read main's log for activation errors, and restart main. That registers every "
            "trigger anew.",
            "Run by hand the workflows whose missed runs matter.",
        ),
        avoid=present(_NOT_WORKERS, _NOT_TWICE if made_up else None),
    )


def _deadline_missed(
    context: DiagnosisContext, workflow: Workflow, deadline: Deadline, last_at: float | None
) -> Finding:
    name, (start, end) = context.name_of(workflow.id), deadline.last_period(context.now)
    if deadline.every_seconds is None:
        summary = f"{name} had to succeed by {_clock(end, deadline.timezone)}, and has not"
    else:
        summary = f"{name} must succeed at least every {duration(deadline.every_seconds)}, and has not"
        end = (last_at or start) + deadline.every_seconds
    return Finding(
        id="workflow_silent",
        key=f"workflow_silent:deadline:{workflow.id}",
        reason="deadline_missed",
        severity="critical",
        since=end,
        summary=summary,
        subject=context.subject(workflow.id),
        evidence=present(
            Evidence(
                f"It last succeeded {duration(context.now - last_at)} ago"
                if last_at
                else "No success is on record",
                "last_success_seconds",
                context.now - last_at if last_at else None,
                "seconds",
            ),
            None if workflow.active else Evidence("The workflow is not published", "active", 0),
        ),
        do=(
            "Open its executions in n8n. If there are recent ones, see why they failed or have not ended.",
            "If there are none, check that its sender still calls it, and that its trigger is registered.",
        ),
        avoid=("Do not take a manual run for proof. Only a production run meets the deadline.",),
    )

"""Single workflows that have begun to fail, or stopped running."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from n8n_vitals.diagnosis.baselines import Rhythm
from n8n_vitals.diagnosis.rules.backlog import more_evidence
from n8n_vitals.diagnosis.rules.base import need, need_executions, present
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.executions import BackfillReading, Workflow
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration, percent

FAILURES = 5
JUMP = 0.3
"""Above the usual failure ratio. A few requests for things that do not exist stay under it."""

REASONS = {
    "encryption_key": (
        "its credentials cannot be decrypted",
        "Give every n8n process the same N8N_ENCRYPTION_KEY: the one that the credentials were saved with.",
    ),
    "task_runner": (
        "no task runner takes its code",
        "Start a task runner beside each worker, and check that it can reach the worker's broker.",
    ),
    "out_of_memory": ("it runs out of memory", "Give it fewer items at a time, or the workers more memory."),
    "timeout": (
        "it runs into the execution timeout",
        "Find the node that takes the time before raising the limit.",
    ),
    "database": ("n8n's own queries fail", "Read the workers' logs and PostgreSQL's."),
}


def workflow_failing(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    succeeded, failed, seconds = scene.outcomes(40)
    lately = scene.outcomes(100)[1]
    for workflow_id in +lately:
        usual, key = scene.baselines.of(workflow_id), f"workflow_failing:{workflow_id}"
        known = usual.succeeded + usual.failed
        usual_ratio = usual.failed / known if known >= 5 else None
        count, runs = failed[workflow_id], failed[workflow_id] + succeeded[workflow_id]
        base = usual_ratio or 0.0
        ease = 0.5 if scene.open_finding(key) else 1.0
        chance = runs * base + 3 * math.sqrt(runs * max(base, 0.05) * (1 - base))
        least = FAILURES if usual_ratio is not None else 2 * FAILURES
        jumped = count >= ease * max(least, chance) and count >= runs * (base + ease * JUMP)
        streak = usual.failures_running >= least and base < 0.5 and usual.succeeded >= 3
        if not jumped and not streak:
            continue
        if not jumped:
            count = runs = usual.failures_running
        traces = [trace for _, trace in scene.traces.get(workflow_id, [])[-30:] if trace.error]
        nodes = Counter((node.name, node.code) for trace in traces for node in trace.nodes if node.failed)
        node, code = nodes.most_common(1)[0][0] if nodes else (None, None)
        category = Counter(trace.error for trace in traces).most_common(1)[0][0] if traces else None
        reason, step = REASONS.get(category or "", (None, None))
        name = scene.name_of(workflow_id)
        span = f"in the last {duration(seconds)}" if jumped else "in a row"
        finding = Finding(
            id="workflow_failing",
            key=key,
            confidence="high" if usual_ratio is not None else "medium",
            summary=f"{name} is failing"
            + (f" at {node}" if node else "")
            + (f": {reason}" if reason else ""),
            subject=scene.subject(workflow_id, node=node),
            evidence=present(
                Evidence(
                    f"{count} of {runs} runs failed {span}"
                    + (f", against {percent(usual_ratio)} usually" if usual_ratio is not None else ""),
                    "failed_ratio",
                    count / runs,
                    "ratio",
                ),
                Evidence(f"The node's call is answered with {code}", "code") if code else None,
            ),
            do=present(
                step,
                "Check the credential that the node uses." if code in ("401", "403") else None,
                "Open a failed execution in n8n for the message, and see whether the workflow or its "
                "input changed.",
            ),
            avoid=(
                "More workers only fail faster, and retrying before the mend repeats the steps that worked.",
            ),
            confirm=() if traces else present(more_evidence(scene, workflow_id)),
            execution_ids=tuple(trace.execution.id for trace in traces[-20:]),
        )
        yield Suspicion(finding, weight=count, confirm_seconds=9)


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


def workflow_silent(scene: Scene) -> Iterator[Suspicion]:
    reading = need_executions(scene)
    need(scene.workflows or None, "No workflow is known")
    backfill = scene.window.last_known(BackfillReading)
    caught_up = scene.watched_seconds > 600 or (backfill is not None and backfill.done)
    need(caught_up or None, "Stored executions are still being read")
    busy = {entry.workflow_id for entry in reading.open_counts if entry.status != "waiting"}
    for workflow in scene.workflows.values():
        baseline = scene.baselines.workflows.get(workflow.id)
        if not workflow.active or workflow.id in busy or baseline is None:
            continue
        if not baseline.rhythm.starts_at or scene.now - baseline.rhythm.starts_at[-1] < 40:
            continue
        silence = _silence(workflow, baseline.rhythm, scene.now)
        if silence is None:
            continue
        seconds = scene.now - baseline.rhythm.starts_at[-1]
        finding = Finding(
            id="workflow_silent",
            key=f"workflow_silent:{workflow.id}",
            confidence=silence[1],
            summary=f"{workflow.name} is active, but has not run for {duration(seconds)}",
            subject=scene.subject(workflow.id),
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
        yield Suspicion(finding, confirm_seconds=9, linger_seconds=0)

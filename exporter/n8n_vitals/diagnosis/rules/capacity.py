"""Runs take their usual time, and there are too few slots: for all jobs, or for those of low priority."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import more_workers
from n8n_vitals.diagnosis.measures.backlog import Backlog
from n8n_vitals.diagnosis.measures.load import Load
from n8n_vitals.diagnosis.rules.backlog import (
    database_is_busy,
    database_time,
    flow_evidence,
    is_growing,
    more_evidence,
)
from n8n_vitals.diagnosis.rules.base import need_backlogs, need_executions, need_queues, present
from n8n_vitals.diagnosis.rules.services import EXPLAINS, calls_own_instance
from n8n_vitals.diagnosis.scene import Scene, key_of
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings.executions import Step
from n8n_vitals.model.readings.queue import CALLER_WAITING
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration, number

ORDER = (
    "More slots mean more runs side by side, which finish out of order. Where order matters, guard it in the "
    "data: write only if the record's version or timestamp is newer."
)


def _pace_shares(scene: Scene, backlog: Backlog) -> tuple[float, float]:
    """The parts of slot time that run at their usual pace, and that are slower for no reason of our own."""
    normal = slower = 0.0
    for load in scene.loads_of(backlog):
        if load.is_subworkflow:
            continue
        # Time that cannot be a service's: pauses, the queue of this same n8n, or more items than usual.
        calls = [
            n
            for n in load.nodes
            if n.last.kind == "call" and not calls_own_instance(scene, load.workflow_id, n.last.name)
        ]
        others = [n for n in load.nodes if n.last.kind in ("subworkflow", "compute")]
        doubtful = sum(n.seconds_per_run for n in calls + others if not n.as_usual)
        overdue = any((job.run_seconds or 0) > 2 * load.traced_seconds + 10 for job in load.jobs)
        traced = bool(load.nodes) and load.representative and not overdue
        as_usual = doubtful < 0.3 * load.traced_seconds if traced else load.pace == "normal"
        steps = scene.workflows[load.workflow_id].steps if load.workflow_id in scene.workflows else None
        only_sleeps = bool(steps) and all(step.kind == "sleep" for step in steps or ())
        if as_usual or only_sleeps:
            normal += load.share
        elif load.pace == "slower":
            slower += load.share
    return normal, slower


def _side_by_side(backlog: Backlog) -> tuple[float, float]:
    """The oldest wait of jobs without a waiting caller, and of those with one."""
    waits = backlog.queue.oldest_wait_by_priority
    background = max(
        (seconds for priority, seconds in waits.items() if priority > CALLER_WAITING), default=0.0
    )
    return background, waits.get(CALLER_WAITING, 0.0)


def _is_starved(scene: Scene, backlog: Backlog) -> bool:
    """Background jobs get under half the turns that they need, while jobs with a caller come and go.

    If those are falling behind too, and outnumber it, the shortage of slots is the larger fact."""
    background, callers = _side_by_side(backlog)
    series, rates = backlog.last(20), backlog.rates_over(20)
    growing = is_growing(scene, backlog)
    if background < (10 if growing else 25) or not backlog.covers(9) or rates is None or rates.departed < 3:
        return False
    began_at, first = series[0]
    before = max((s for p, s in first.oldest_wait_by_priority.items() if p > CALLER_WAITING), default=0.0)
    # The oldest job ages by a second a second, less the share of its class's arrivals that is served.
    ageing = 0.0 if scene.open_finding(key_of("priority_starvation", backlog)) else 0.5 if growing else 0.8
    stuck = background - before > ageing * (backlog.at - began_at)
    taken = [job.priority for _, queue in series for job in queue.active_jobs]
    overtaken = ratio(taken.count(CALLER_WAITING), len(taken)) >= 0.7
    ahead = backlog.queue.waiting_by_priority.get(CALLER_WAITING, 0)
    callers_cope = callers < 3 or callers - first.oldest_wait_by_priority.get(CALLER_WAITING, 0.0) < 1.5
    return (
        stuck
        and overtaken
        and callers < background / 3
        and (callers_cope or ahead <= backlog.queue.waiting / 2)
    )


def priority_starvation(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    for backlog in need_queues(scene):
        normal, _ = _pace_shares(scene, backlog)
        if not _is_starved(scene, backlog) or normal < 0.6:
            continue
        background, callers = _side_by_side(backlog)
        queue = backlog.queue
        starved = Counter(scene.workflow_of(j) for j in queue.waiting_jobs if j.priority != CALLER_WAITING)
        ahead = Counter(scene.workflow_of(j) for j in queue.active_jobs if j.priority == CALLER_WAITING)
        if not starved or not ahead:
            continue
        victim, winner = starved.most_common(1)[0][0], scene.name_of(ahead.most_common(1)[0][0])
        limit = scene.deployment.wait_limit_seconds(victim, scene.name_of(victim))
        if background < limit / 5 and not is_growing(scene, backlog):
            continue
        finding = Finding(
            id="priority_starvation",
            key=key_of("priority_starvation", backlog),
            summary=f"Jobs of {winner} keep overtaking those of {scene.name_of(victim)}",
            subject=scene.subject(victim, queue=backlog.name),
            evidence=(
                Evidence(
                    f"{scene.name_of(victim)} has waited {duration(background)}, and keeps being passed",
                    "starved_wait_seconds",
                    background,
                    "seconds",
                ),
                Evidence(
                    f"{winner} has a caller waiting, so it goes first, after at most {duration(callers)}",
                    "caller_wait_seconds",
                    callers,
                    "seconds",
                ),
            ),
            do=(
                f"If its callers need no result, set the webhook of {winner} to respond immediately: its "
                "jobs then take their turn.",
                *more_workers(scene, backlog),
            ),
            avoid=(
                "Do not judge by the next job in line, which is young. Running the starved ones again "
                "doubles them.",
            ),
            execution_ids=tuple(j.execution_id for j in queue.waiting_jobs[:10] if j.execution_id),
        )
        yield Suspicion(finding, lever="self")


def capacity_exhausted(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    for backlog in need_backlogs(scene):
        if not is_growing(scene, backlog) or not backlog.slots or not backlog.rates:
            continue
        normal, slower = _pace_shares(scene, backlog)
        fullest = max(queue.active for _, queue in backlog.last(10))
        if normal < 0.6 or slower >= EXPLAINS or fullest < 0.7 * backlog.slots or not backlog.throughput:
            continue
        if not database_is_busy(scene):
            yield Suspicion(_capacity(scene, backlog, normal), lever="self", linger_seconds=10)


def _calling_itself(scene: Scene, backlog: Backlog) -> tuple[Load, Step] | None:
    """A workflow that holds many slots while it waits for other jobs of this n8n, whose load it causes."""
    steps = (
        (load, step)
        for load in scene.loads_of(backlog)
        for step in scene.steps_of(load.workflow_id)
        if load.share >= EXPLAINS and step.calls_webhook
    )
    waiting = {workflow.id for workflow in scene.workflows.values() if workflow.caller_waits}
    return next(((load, step) for load, step in steps if step.target_workflow_id in waiting), None)


def _capacity(scene: Scene, backlog: Backlog, normal: float) -> Finding:
    loop = _calling_itself(scene, backlog)
    load = loop[0] if loop else next(load for load in scene.loads_of(backlog) if not load.is_subworkflow)
    workers, usual_workers = backlog.queue.workers, scene.state.usual_workers.get(backlog.name, 0)
    lost = usual_workers - workers if workers is not None and usual_workers > workers else 0
    seconds = load.run_spread.mean_seconds if load.representative else load.slot_seconds
    drain, queries = backlog.drain_seconds, database_time(scene)
    proven = load.traces and load.representative and normal >= 0.8 and not queries
    confidence: Confidence = "high" if proven else "medium"
    if lost:
        summary = f"{counted(lost, 'worker')} of {usual_workers} went away, and the rest cannot keep up"
    elif drain is not None:
        summary = f"All {backlog.slots} slots are busy working off a backlog, mostly with {load.name}"
    else:
        summary = (
            f"More work arrives than {counted(backlog.slots or 0, 'slot')} can finish, mostly for {load.name}"
        )
    return Finding(
        id="capacity_exhausted",
        key=key_of("capacity_exhausted", backlog),
        confidence=confidence,
        summary=summary,
        subject=scene.subject(load.workflow_id, queue=backlog.name),
        evidence=present(
            *flow_evidence(backlog),
            Evidence(
                f"All {backlog.slots} slots are in use; {load.name} holds {number(load.mean_active)} on "
                "average",
                "slots",
                backlog.slots,
            ),
            Evidence(
                f"Its runs take {duration(seconds)}"
                + (
                    f", against {duration(load.usual_seconds)} usually"
                    if load.usual_seconds and load.representative
                    else ""
                )
                + ": no service that it calls has slowed down",
                "run_seconds",
                seconds,
                "seconds",
            )
            if seconds and not queries
            else queries,
            Evidence(f"There were {usual_workers} workers before, and {workers} now", "workers_lost", lost)
            if lost
            else None,
        ),
        do=present(
            f"Bring back the lost {'worker' if lost == 1 else 'workers'}, and find out why."
            if lost
            else None,
            f"It drains by itself in {duration(drain)}; act only if that is too long." if drain else None,
            *more_workers(scene, backlog),
            f"Replace {loop[1].name} with an Execute Sub-workflow node. It calls a webhook of this n8n, so "
            "each run takes two slots, and everything stops if its runs ever hold them all."
            if loop
            else None,
        ),
        avoid=present(
            None if queries else "A larger database pool does not help: the time is not spent there.", ORDER
        ),
        confirm=present(
            "Check the round trip from the workers to PostgreSQL, and their CPU: mending either frees "
            "slots too."
            if queries
            else None,
            None if proven else more_evidence(scene, load.workflow_id),
        ),
    )

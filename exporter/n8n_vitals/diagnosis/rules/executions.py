"""Executions that go astray: never queued, lost, overdue, or multiplying outside the slots."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import redis_cli, table
from n8n_vitals.diagnosis.measures.backlog import OUTSIDE_THE_QUEUE
from n8n_vitals.diagnosis.rules.base import need_backlogs, need_executions, need_queue_mode, present
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

UNQUEUED_SECONDS = 30.0
"""A row may wait 20 s for a pooled connection before its job is added."""

FANOUT_FACTOR = 3
FANOUT_AT_LEAST = 20


def _commonest(runs: list[Execution]) -> str | None:
    return Counter(run.workflow_id for run in runs).most_common(1)[0][0] if runs else None


def enqueue_failing(scene: Scene) -> Iterator[Suspicion]:
    need_queue_mode(scene)
    need_executions(scene)
    readings = scene.recent(ExecutionsReading, 20)
    known = {trace.execution.id for trace in scene.traces_within(20) if trace.error == "enqueue"}
    # A failed row that never started is also what a worker's database error leaves; but that one had a job.
    unstarted = [
        r for reading in readings for r in reading.finished if r.status == "error" and not r.started_stamp
    ]
    created = sum(reading.created for reading in readings)
    arrived = sum(rates.arrived for backlog in scene.backlogs if (rates := backlog.rates_over(20)))
    refused = sum(reading.refused_writes or 0 for reading in scene.recent(RedisReading, 20))
    short = bool(scene.backlogs) and created - arrived >= 3
    if len(known) < 2 and not (short and (len(unstarted) >= 3 or refused)):
        return
    count = max(len(known), len(unstarted)) or created - arrived
    redis = scene.redis
    if redis and redis.role == "slave":
        reason, step = "Redis is a read-only replica", "Point QUEUE_BULL_REDIS_HOST at the primary."
    elif redis and redis.max_bytes and (redis.used_bytes or 0) >= 0.9 * redis.max_bytes:
        reason, step = "Redis is out of memory", "Raise Redis's maxmemory, or free memory in it."
    else:
        reason = "Redis refuses the jobs" if refused else "their jobs never reach Redis"
        step = "Read main's log for Redis's answer: it may be full, read-only, or unable to run scripts."
    finding = Finding(
        id="enqueue_failing",
        severity="critical",
        confidence="high" if known or refused else "medium",
        summary=f"Executions fail before they are queued: {reason}",
        subject=scene.subject(_commonest(unstarted)),
        evidence=present(
            Evidence(f"{counted(count, 'execution')} got no job in the last 20 s", "unqueued", count),
            Evidence(f"Redis refused {counted(refused, 'write')}", "refused_writes", refused)
            if refused
            else None,
        ),
        do=(step, "Then retry the failed executions, or have their senders repeat them."),
        avoid=(
            "Workers cannot help: there is no job to take. An eviction policy would drop jobs without an "
            "error.",
        ),
        commands=(redis_cli(scene, "INFO", "errorstats"),),
        execution_ids=tuple(sorted(known | {run.id for run in unstarted})[-20:]),
    )
    yield Suspicion(finding, confirm_seconds=4)


def _without_job(scene: Scene, reading: ExecutionsReading) -> list[Execution]:
    """Open rows that no job can belong to, as every job is either seen or younger than the row."""
    if scene.regular or not scene.backlogs:
        return []
    series = [queue for backlog in scene.backlogs for _, queue in backlog.last(10)]
    if any(len(queue.active_jobs) < queue.active or queue.oldest_wait_seconds is None for queue in series):
        return []
    seen = {job.execution_id for queue in series for job in (*queue.active_jobs, *queue.waiting_jobs)}
    oldest = max(queue.oldest_wait_seconds or 0.0 for queue in series)
    all_seen = all(len(queue.waiting_jobs) >= queue.waiting for queue in series)
    return [
        run
        for run in reading.open
        if run.mode not in OUTSIDE_THE_QUEUE
        and run.id not in seen
        and (
            (run.status == "new" and (run.age_seconds or 0) > oldest + UNQUEUED_SECONDS)
            # A resumed run is `running` while its job still waits, however old the row is.
            or (run.status == "running" and all_seen and (run.age_seconds or 0) > UNQUEUED_SECONDS)
        )
    ]


def executions_lost(scene: Scene) -> Iterator[Suspicion]:
    reading = need_executions(scene)
    readings = scene.recent(ExecutionsReading, 60)
    before = {run.id for run in readings[-3].open} if len(readings) >= 3 else set()
    lost = [run for run in _without_job(scene, reading) if run.id in before]
    rowless = {execution_id for earlier in readings[-4:] for execution_id in earlier.jobs_without_row}
    crashed: Counter[str] = Counter()
    for tally in (tally for earlier in readings for tally in earlier.tallies if tally.crashed):
        crashed[tally.workflow_id] += tally.crashed
    if not lost and not rowless and not crashed:
        return
    count = len(lost)
    if lost and not any(backlog.queue.waiting for backlog in scene.backlogs):
        new = sum(
            c.count for c in reading.open_counts if c.status == "new" and c.mode not in OUTSIDE_THE_QUEUE
        )
        count = max(count, new) if sum(run.status == "new" for run in lost) >= 10 else count
    evidence = present(
        Evidence(f"{counted(count, 'open execution')} with no job in the queue", "without_job", count)
        if lost
        else None,
        Evidence(f"{counted(len(rowless), 'job')} with no row in this database", "without_row", len(rowless))
        if rowless
        else None,
        Evidence(
            f"{counted(crashed.total(), 'execution')} marked as crashed in the last minute",
            "crashed",
            crashed.total(),
        )
        if crashed
        else None,
    )
    workflow_id = _commonest(lost) or (crashed.most_common(1)[0][0] if crashed else None)
    # Lost rows stay open for ever, and many databases have some from long ago.
    youngest = 0.0 if rowless or crashed else min(run.age_seconds or 0.0 for run in lost)
    fresh = youngest < 3600
    ids = sorted({run.id for run in lost} | rowless)[:20]
    finding = Finding(
        id="executions_lost",
        severity="critical" if fresh else "warning" if youngest < 86400 else "info",
        summary=f"Executions {'are being' if fresh else 'were'} lost: {evidence[0].text}",
        subject=scene.subject(workflow_id),
        evidence=evidence,
        do=present(
            "These will never finish. Run them again or have their senders repeat them, then stop them "
            "in n8n's list of executions."
            if lost
            else None,
            "Turn on Redis persistence (appendonly yes), so that a restart keeps the queue."
            if lost and scene.redis and not scene.redis.aof_enabled
            else None,
            "Check that this monitor reads the same database as n8n, and that no other n8n shares "
            "QUEUE_BULL_PREFIX on this Redis."
            if rowless
            else None,
            "Find the process that died: look for out-of-memory kills and restarts." if crashed else None,
            "For events that must not be lost, store each on receipt and work from that store.",
        ),
        avoid=("Do not delete the rows: they hold the only copy of what was sent.",),
        commands=(
            f'SELECT id, "workflowId", status, "createdAt" FROM {table(scene, "execution_entity")} '
            f"WHERE id IN ({', '.join(map(str, ids))});",
        )
        if ids
        else (),
        execution_ids=tuple(ids),
    )
    yield Suspicion(finding, confirm_seconds=9 if lost or rowless else 0)


def waits_overdue(scene: Scene) -> Iterator[Suspicion]:
    reading = need_executions(scene)
    if not reading.overdue_waits:
        return
    runs = [run for run in reading.open if run.status == "waiting"]
    late = max((run.age_seconds or 60.0 for run in runs), default=60.0)
    finding = Finding(
        id="waits_overdue",
        summary=f"{counted(reading.overdue_waits, 'waiting execution')} should have resumed by now",
        subject=scene.subject(_commonest(runs)),
        evidence=(
            Evidence(f"The oldest is {duration(late)} past its time", "overdue_seconds", late, "seconds"),
        ),
        do=("Only main resumes them: read its log and check its clock, then restart it.",),
        avoid=(
            "Workers do not resume waits, and running the workflow again repeats what came before the wait.",
        ),
        execution_ids=tuple(run.id for run in runs[:20]),
    )
    yield Suspicion(finding, confirm_seconds=9)


def fanout_unbounded(scene: Scene) -> Iterator[Suspicion]:
    reading = need_executions(scene)
    slots = sum(backlog.slots or 0 for backlog in need_backlogs(scene))
    # Rows that a dead worker left `running` are not a fan-out, so only workflows still at work count.
    succeeded, failed, _ = scene.outcomes(60)
    young = {
        run.workflow_id for run in reading.open if run.mode == "integrated" and (run.age_seconds or 0) < 3600
    }
    running: Counter[str] = Counter()
    for entry in reading.open_counts:
        alive = entry.workflow_id in young or succeeded[entry.workflow_id] or failed[entry.workflow_id]
        if entry.status == "running" and entry.mode == "integrated" and alive:
            running[entry.workflow_id] += entry.count
    limit = max(FANOUT_AT_LEAST, FANOUT_FACTOR * (slots or 30))
    if running.total() < limit * (0.7 if scene.open_finding("fanout_unbounded") else 1):
        return
    child, count = running.most_common(1)[0]
    parents = [
        w.name for w in scene.workflows.values() if any(s.target_workflow_id == child for s in w.steps or ())
    ]
    caller = " or ".join(parents[:3]) or "the workflow that starts them"
    finding = Finding(
        id="fanout_unbounded",
        summary=f"{count} sub-workflow runs of {scene.name_of(child)} are going at once, outside the slots",
        subject=scene.subject(child),
        evidence=(
            Evidence(
                f"{running.total()} sub-workflows are running"
                + (f", against {slots} slots" if slots else ""),
                "running_subworkflows",
                running.total(),
            ),
        ),
        do=(
            f"In {caller}, turn on Wait For Sub-Workflow Completion, or send the items in batches with a "
            "loop.",
        ),
        avoid=(
            "Worker concurrency does not cap them: they run inside their parent's worker and are not jobs.",
        ),
    )
    yield Suspicion(finding, confirm_seconds=9)

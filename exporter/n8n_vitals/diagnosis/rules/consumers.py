"""Is anything consuming? Workers, a paused queue, main, and jobs whose worker is gone."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import redis_cli, restart_cost
from n8n_vitals.diagnosis.measures.backlog import Backlog
from n8n_vitals.diagnosis.rules.base import need, need_queue_mode, need_queues, present
from n8n_vitals.diagnosis.scene import Scene, key_of
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

STILL_SECONDS = 24.0


def _waiting(backlog: Backlog) -> Evidence:
    waiting = backlog.queue.waiting
    oldest = f", the oldest for {duration(backlog.oldest_seconds)}" if waiting else ""
    return Evidence(f"{counted(waiting, 'job is', 'jobs are')} waiting{oldest}", "waiting_jobs", waiting)


def no_workers(scene: Scene) -> Iterator[Suspicion]:
    backlogs = need_queues(scene)
    counts = [need(backlog.queue.workers, "Workers cannot be counted") for backlog in backlogs]
    for backlog in backlogs:
        queue = backlog.queue
        # An empty pool, or a fleet that is allowed to scale to zero, harms nobody until a job arrives.
        may_be_empty = any(counts) or scene.deployment.min_workers == 0
        if queue.workers or (may_be_empty and not queue.waiting):
            continue
        recent = backlog.rates_over(4)
        if recent and recent.departed and scene.consumers[backlog.name].live and queue.active:
            continue  # Jobs are still finishing, so something consumes that we cannot count.
        usual = scene.state.usual_workers.get(backlog.name)
        finding = Finding(
            id="no_workers",
            key=key_of("no_workers", backlog),
            severity="critical",
            summary="No worker is connected, so nothing in the queue will run",
            subject={"queue": backlog.name},
            evidence=(
                Evidence(
                    f"No worker listens on the queue{f'; there were {usual}' if usual else ''}", "workers", 0
                ),
                _waiting(backlog),
            ),
            do=(
                f"Start {counted(usual or 1, 'worker')} with the command n8n worker.",
                "If they are meant to be running, read their logs for a restart loop: a wrong Redis or "
                "database setting, a wrong encryption key, or too little memory.",
            ),
            avoid=("Restarting main or flushing Redis starts no job, and flushing loses the waiting ones.",),
            commands=("n8n worker",),
        )
        # Workers that lose their Redis connection are back within 3 s.
        yield Suspicion(finding, lever="no_consumer", confirm_seconds=8, linger_seconds=4)


def idle_workers(scene: Scene, backlog: Backlog) -> int:
    """Connected workers that have taken no job and renewed no lock, while jobs waited all the time."""
    series, queue = backlog.last(STILL_SECONDS), backlog.queue
    if not backlog.covers(STILL_SECONDS) or not queue.workers or queue.paused:
        return 0
    if not all(q.waiting and q.workers and len(q.active_jobs) == q.active for _, q in series[1:]):
        return 0
    consumers = scene.consumers[backlog.name]
    seen = [
        {job.worker for job in q.active_jobs if job.worker} - consumers.silent_seconds.keys()
        for _, q in series
    ]
    if not consumers.live and sum(q.departed for _, q in series[2:]) > len(series[1][1].active_jobs):
        return 0
    return max(
        0, min((q.workers or 0) - len(live) for (_, q), live in zip(series[1:], seen[1:], strict=True))
    )


def workers_not_consuming(scene: Scene) -> Iterator[Suspicion]:
    for backlog in need_queues(scene):
        workers = need(backlog.queue.workers, "Workers cannot be counted")
        idle = idle_workers(scene, backlog)
        if not idle:
            continue
        every = idle >= workers
        silent = max(scene.consumers[backlog.name].silent_seconds.values(), default=None)
        some = counted(workers, "worker") if every else f"{idle} of {workers} workers"
        finding = Finding(
            id="workers_not_consuming",
            key=key_of("workers_not_consuming", backlog),
            severity="critical" if every else "warning",
            confidence="high" if every or silent else "medium",
            summary=f"{some} {'is' if idle == 1 else 'are'} connected, but taking no jobs",
            subject={"queue": backlog.name},
            evidence=present(
                Evidence(f"{some} took no job and renewed no lock while jobs waited", "idle_workers", idle),
                Evidence(
                    f"A job's lock was last renewed {duration(silent)} ago",
                    "silent_seconds",
                    silent,
                    "seconds",
                )
                if silent
                else None,
                _waiting(backlog),
            ),
            do=(
                "Restart the workers." if every else "Restart the worker whose log has gone quiet.",
                "Then look for the cause: a paused container, swapping, or a node that blocks the "
                "event loop.",
                restart_cost(scene),
            ),
            avoid=("A higher concurrency changes nothing: a frozen worker uses none of its slots.",),
        )
        yield Suspicion(finding, lever="no_consumer", linger_seconds=5)


def queue_paused(scene: Scene) -> Iterator[Suspicion]:
    for backlog in need_queues(scene):
        if not backlog.queue.paused:
            continue
        prefix = f"{scene.deployment.queue_prefix}:{backlog.name}"
        keys = (f"{prefix}:paused", f"{prefix}:wait", f"{prefix}:meta-paused", f"{prefix}:resumed")
        script = (
            'if redis.call("EXISTS", KEYS[1]) == 1 then redis.call("RENAME", KEYS[1], KEYS[2]) end '
            'redis.call("DEL", KEYS[3]) return redis.call("PUBLISH", KEYS[4], "resumed")'
        )
        finding = Finding(
            id="queue_paused",
            key=key_of("queue_paused", backlog),
            severity="critical" if backlog.queue.waiting else "warning",
            summary="The queue is paused, so workers take nothing from it",
            subject={"queue": backlog.name},
            evidence=(Evidence(f"The key {prefix}:meta-paused is set", "paused", 1), _waiting(backlog)),
            do=(
                "Resume it in the tool that paused it, or with the command below.",
                "n8n never pauses the whole queue itself: find out who did, and why, first.",
            ),
            avoid=("Restarting or adding workers does not lift the pause.",),
            commands=(redis_cli(scene, "EVAL", script, "4", *keys),),
        )
        yield Suspicion(finding, lever="no_consumer", linger_seconds=0)


def main_down(scene: Scene) -> Iterator[Suspicion]:
    need_queue_mode(scene)
    fleet = need(scene.fleet if scene.queues else None, "n8n's processes cannot be counted")
    if need(fleet.mains, "Mains cannot be counted: check N8N_REDIS_KEY_PREFIX"):
        return
    also = "" if fleet.webhooks else ", and nothing takes webhooks"
    finding = Finding(
        id="main_down",
        severity="critical",
        summary=f"No main is connected: schedules, waits and pruning have stopped{also}",
        evidence=(Evidence("No process listens on main's channel in Redis", "mains", 0),),
        do=("Restart main, and read its log for why it stopped.", "Run by hand any schedule that it missed."),
        avoid=("Workers cannot stand in for main, however many there are.",),
        commands=("n8n start",),
    )
    # A main takes about 20 s to restart, and a deploy should not page.
    yield Suspicion(finding, confirm_seconds=28, linger_seconds=4)


def jobs_stalled(scene: Scene) -> Iterator[Suspicion]:
    backlogs = need_queues(scene)
    jobs = [job for backlog in backlogs for job in scene.consumers[backlog.name].abandoned]
    failed = [trace.execution for trace in scene.traces_within(45) if trace.error == "stalled"]
    if not jobs and not failed:
        return
    workflows = Counter([scene.workflow_of(job) for job in jobs] + [run.workflow_id for run in failed])
    workflow_id = workflows.most_common(1)[0][0]
    ids = {job.execution_id for job in jobs if job.execution_id} | {run.id for run in failed}
    count = max(len(ids), len(jobs))
    finding = Finding(
        id="jobs_stalled",
        severity="warning" if scene.is_1x and not failed else "critical",
        summary=f"{counted(count, 'job')} lost {'its' if count == 1 else 'their'} worker, "
        f"{'all' if len(workflows) == 1 else 'most'} of {scene.name_of(workflow_id)}",
        subject=scene.subject(workflow_id),
        evidence=present(
            Evidence(
                f"No worker renews the lock of {counted(len(jobs), 'active job')}", "stalled_jobs", len(jobs)
            )
            if jobs
            else None,
            Evidence(
                f"{counted(len(failed), 'execution')} failed as stalled", "failed_as_stalled", len(failed)
            )
            if failed
            else None,
        ),
        do=(
            "Find the worker that died or froze, and restart it. If it ran out of memory, keep Node's heap "
            "(NODE_OPTIONS=--max-old-space-size) at about three quarters of the container's limit.",
            "If a deploy or scale-down killed it, raise N8N_GRACEFUL_SHUTDOWN_TIMEOUT, and the container's "
            "stop grace, above the longest run.",
            restart_cost(scene),
        ),
        avoid=("Retrying them blindly repeats whatever they had already done.",),
        execution_ids=tuple(sorted(ids)[:20]),
    )
    # Long enough for the loss of every worker to show as that instead.
    frozen_fleet = any(_stands_still(scene, backlog) for backlog in backlogs)
    yield Suspicion(finding, confirm_seconds=40 if frozen_fleet else 9)


def _stands_still(scene: Scene, backlog: Backlog) -> bool:
    """Redis hands a frozen worker jobs that get no lock, well before its old locks are overdue."""
    recent = backlog.rates_over(8)
    moving = scene.consumers[backlog.name].live and recent and recent.departed
    return bool(backlog.queue.waiting) and not moving

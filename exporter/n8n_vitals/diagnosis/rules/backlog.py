"""The symptom: jobs wait, and it is getting worse."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.measures.backlog import ENOUGH_JOBS, GROWTH_SECONDS, Backlog
from n8n_vitals.diagnosis.measures.load import spent_on_the_database
from n8n_vitals.diagnosis.rules.base import need_backlogs, present
from n8n_vitals.diagnosis.scene import Scene, key_of
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, number

EXPECTED = "A backlog is expected at this time"


def is_growing(scene: Scene, backlog: Backlog) -> bool:
    wait = scene.waits[backlog.name].tightest
    if wait is None:
        return False
    if wait.seconds >= wait.limit_seconds:
        return True
    ahead = max(wait.seconds, backlog.next_wait_seconds or 0.0)
    if wait.limit_seconds > scene.deployment.max_wait_seconds and ahead < wait.limit_seconds / 2:
        return False
    if scene.open_finding(key_of("backlog_growing", backlog)):
        drains = backlog.drain_seconds is not None and backlog.drain_seconds < wait.limit_seconds
        return backlog.present and (
            backlog.rising or not drains or _outlasts(backlog, 0.8 * wait.limit_seconds)
        )
    return backlog.rising or _outlasts(backlog, wait.limit_seconds)


def _outlasts(backlog: Backlog, limit_seconds: float) -> bool:
    """A burst so large that, at the pace of the last half minute, its last job will miss the limit."""
    measured = backlog.seconds >= GROWTH_SECONDS and backlog.rates and backlog.rates.departed >= ENOUGH_JOBS
    newest_seconds = min((job.age_seconds or 0.0 for job in backlog.queue.waiting_jobs), default=0.0)
    return bool(measured) and newest_seconds + (backlog.next_wait_seconds or 0.0) >= limit_seconds


def is_critical(scene: Scene, backlog: Backlog) -> bool:
    """A job has waited past its limit, or one that arrives now will."""
    wait = scene.waits[backlog.name].tightest
    if wait is None:
        return False
    if backlog.next_wait_seconds is None:
        return wait.seconds + 60 >= wait.limit_seconds
    return max(wait.seconds, backlog.next_wait_seconds) >= wait.limit_seconds


def flow_evidence(backlog: Backlog) -> tuple[Evidence, ...]:
    rates = backlog.rates
    if rates is None:
        return ()
    period, seconds = ("s", 1) if max(rates.arrivals, rates.departures) >= 0.1 else ("min", 60)
    arrive, finish = (f"{number(value * seconds)}/{period}" for value in (rates.arrivals, rates.departures))
    text = f"Jobs arrive at {arrive} and finish at {finish}"
    return (Evidence(text, "arrivals_per_second", rates.arrivals, "per_second"),)


def database_time(scene: Scene) -> Evidence | None:
    load = spent_on_the_database(scene.loads) if scene.backlogged else None
    if load is None:
        return None
    text = (
        f"A job of {load.name} holds its slot for {duration(load.slot_seconds or 0.0)}, of which "
        f"{duration(load.overhead_seconds)} go to n8n's own queries and not to its nodes"
    )
    return Evidence(text, "database_seconds", load.overhead_seconds, "seconds")


def database_is_busy(scene: Scene) -> bool:
    """Slot time goes to queries, and PostgreSQL is working on them: it is the server, not the distance."""
    working = sum(use.active_ratio * use.client.sessions for use in scene.pools)
    active = sum(backlog.queue.active for backlog in scene.backlogs)
    held = sum(use.client.sessions for use in scene.pools)
    return database_time(scene) is not None and working > 0 and working >= 0.4 * min(active, held)


def backlog_growing(scene: Scene) -> Iterator[Suspicion]:
    for backlog in need_backlogs(scene):
        waits = scene.waits[backlog.name]
        wait = waits.tightest
        if wait is None or not is_growing(scene, backlog):
            continue
        waiting, oldest, drain = backlog.queue.waiting, backlog.oldest_seconds, backlog.drain_seconds
        most = waits.most_waiting
        limit = f"{scene.name_of(wait.workflow_id)} may wait {duration(wait.limit_seconds)}"
        finding = Finding(
            id="backlog_growing",
            key=key_of("backlog_growing", backlog),
            severity="critical" if is_critical(scene, backlog) else "warning",
            summary=f"{counted(waiting, 'job is', 'jobs are')} waiting, the oldest for {duration(oldest)}",
            subject=scene.subject(most, queue=backlog.name),
            evidence=present(
                Evidence(
                    f"The oldest job has waited {duration(oldest)}; {limit}",
                    "oldest_wait_seconds",
                    oldest,
                    "seconds",
                ),
                Evidence(
                    f"{waits.counts[most]} of the waiting executions belong to {scene.name_of(most)}",
                    "waiting_jobs",
                    waiting,
                )
                if most
                else None,
                *flow_evidence(backlog),
                Evidence(f"At these rates it drains in {duration(drain)}", "drain_seconds", drain, "seconds")
                if drain is not None
                else None,
            ),
            execution_ids=tuple(j.execution_id for j in backlog.queue.waiting_jobs[:10] if j.execution_id),
            muted=EXPECTED if waits.expected else None,
        )
        yield Suspicion(finding, linger_seconds=10)


def unexplained(scene: Scene) -> tuple[str, ...]:
    """For a backlog with no proven cause: what it could be, and the check that would tell."""
    if scene.executions is None or scene.sessions is None:
        return ("PostgreSQL cannot be read, and without it too few slots and a slow service look the same.",)
    if database_is_busy(scene):
        return (
            "Most slot time goes to n8n's own queries, and PostgreSQL is busy with them. Check its CPU and "
            "disk: if either is at its limit, more workers or a larger pool make it worse.",
        )
    load = next((load for load in scene.loads if load.pace != "normal"), None)
    if load is None:
        return ("Open a running execution in n8n and see which node it is in.",)
    known = "take longer than usual" if load.pace == "slower" else "have no baseline to compare with"
    return present(
        f"Runs of {load.name} {known}, so this is either too few slots or a slow service. Open a recent run "
        "in n8n and compare its slowest node with that service's normal response time: if they match, add "
        "workers; if not, do not.",
        more_evidence(scene, load.workflow_id),
    )


def more_evidence(scene: Scene, workflow_id: str) -> str | None:
    """What would let us see a workflow's time by node, if something keeps us from it."""
    if not scene.deployment.read_payloads:
        return "Set VITALS_READ_PAYLOADS=true to see the time by node."
    if scene.failures("payloads") or any(s.gaps for s in scene.window.samples("payloads")[-1:]):
        return "Let the monitor read execution_data, and keep it in the database, to see the time by node."
    if not scene.saves_successes(workflow_id) and workflow_id not in scene.traces:
        return f"Save the successful executions of {scene.name_of(workflow_id)} to see its time by node."
    return None

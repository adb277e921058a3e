"""The backlog is growing."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext, key_of
from n8n_vitals.diagnosis.evidence.backlog import ENOUGH_JOBS, GROWTH_SECONDS, Backlog
from n8n_vitals.diagnosis.evidence.load import spent_on_the_database
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need_backlogs,
    present,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, number

EXPECTED = "A backlog is expected at this time"


def is_growing(context: DiagnosisContext, backlog: Backlog) -> bool:
    wait = context.waits[backlog.name].tightest
    if wait is None:
        return False
    if wait.seconds >= wait.limit_seconds:
        return True
    ahead = max(wait.seconds, backlog.next_wait_seconds or 0.0)
    if wait.limit_seconds > context.deployment.max_wait_seconds and ahead < wait.limit_seconds / 2:
        return False
    if context.open_finding(key_of("backlog_growing", backlog)):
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


def is_critical(context: DiagnosisContext, backlog: Backlog) -> bool:
    """A job has waited past its limit, or one that arrives now will."""
    wait = context.waits[backlog.name].tightest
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


def database_time(context: DiagnosisContext) -> Evidence | None:
    load = spent_on_the_database(context.loads) if context.backlogged else None
    if load is None:
        return None
    text = (
        f"A job of {load.name} holds its slot for {duration(load.slot_seconds or 0.0)}, of which "
        f"{duration(load.overhead_seconds)} go to n8n's own queries and not to its nodes"
    )
    return Evidence(text, "database_seconds", load.overhead_seconds, "seconds")


def database_is_busy(context: DiagnosisContext) -> bool:
    """Slot time goes to queries, and PostgreSQL is working on them: it is the server, not the distance."""
    working = sum(use.active_ratio * use.client.sessions for use in context.pools)
    active = sum(backlog.queue.active for backlog in context.backlogs)
    held = sum(use.client.sessions for use in context.pools)
    return database_time(context) is not None and working > 0 and working >= 0.4 * min(active, held)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    for backlog in need_backlogs(context):
        waits = context.waits[backlog.name]
        wait = waits.tightest
        if wait is None or not is_growing(context, backlog):
            continue
        waiting, oldest, drain = backlog.queue.waiting, backlog.oldest_seconds, backlog.drain_seconds
        most = waits.most_waiting
        limit = f"{context.name_of(wait.workflow_id)} may wait {duration(wait.limit_seconds)}"
        finding = Finding(
            id="backlog_growing",
            key=key_of("backlog_growing", backlog),
            severity="critical" if is_critical(context, backlog) else "warning",
            summary=f"{counted(waiting, 'job is', 'jobs are')} waiting, the oldest for {duration(oldest)}",
            subject=context.subject(most, queue=backlog.name),
            evidence=present(
                Evidence(
                    f"The oldest job has waited {duration(oldest)}; {limit}",
                    "oldest_wait_seconds",
                    oldest,
                    "seconds",
                ),
                Evidence(
                    f"{waits.counts[most]} of the waiting executions belong to {context.name_of(most)}",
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
        yield Detection(finding, linger_seconds=10)


def unexplained(context: DiagnosisContext) -> tuple[str, ...]:
    """For a backlog with no proven cause: what it could be, and the check that would tell."""
    if context.executions is None or context.sessions is None:
        return ("PostgreSQL cannot be read, and without it too few slots and a slow service look the same.",)
    if database_is_busy(context):
        return (
            "Most slot time goes to n8n's own queries, and PostgreSQL is busy with them. Check its CPU and "
            "disk: if either is at its limit, more workers or a larger pool make it worse.",
        )
    load = next((load for load in context.loads if load.pace != "normal"), None)
    if load is None:
        return ("Open a running execution in n8n and see which node it is in.",)
    known = "take longer than usual" if load.pace == "slower" else "have no baseline to compare with"
    return present(
        f"Runs of {load.name} {known}, so this is either too few slots or a slow service. Open a recent run "
        "in n8n and compare its slowest node with that service's normal response time: if they match, add "
        "workers; if not, do not.",
        more_evidence(context, load.workflow_id),
    )


def more_evidence(context: DiagnosisContext, workflow_id: str) -> str | None:
    """What would let us see a workflow's time by node, if something keeps us from it."""
    if not context.deployment.read_payloads:
        return "Set VITALS_READ_PAYLOADS=true to see the time by node."
    if context.failures("payloads") or any(s.gaps for s in context.window.samples("payloads")[-1:]):
        return "Let the monitor read execution_data, and keep it in the database, to see the time by node."
    if not context.saves_successes(workflow_id) and workflow_id not in context.traces:
        return f"Save the successful executions of {context.name_of(workflow_id)} to see its time by node."
    return None


FINDING = FindingType(
    id="backlog_growing",
    title="The backlog is growing",
    stage="queue",
    when="Depth and oldest age have risen for about 30 s, by more than chance; or a job has passed its"
    " wait limit, or will. A burst that drains in time is not one.",
    detect=detect,
)

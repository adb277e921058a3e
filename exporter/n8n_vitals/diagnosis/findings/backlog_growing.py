"""The symptom: jobs wait, and it is getting worse. Once open, the finding stays until they are gone."""

import math
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import more_evidence, recent_edit
from n8n_vitals.diagnosis.context import DiagnosisContext, key_of
from n8n_vitals.diagnosis.evidence.backlog import RATE_SECONDS, Backlog
from n8n_vitals.diagnosis.evidence.queue_log import ENOUGH_JOBS
from n8n_vitals.diagnosis.evidence.waits import Wait
from n8n_vitals.diagnosis.findings.base import FindingType, need_backlogs, present
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, number

EXPECTED = "A backlog is expected at this time"

GROWTH_PART_OF_LIMIT = 0.225
"""A backlog must grow for this part of the wait limit, and for half a minute, before it is a finding."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    for backlog in need_backlogs(context):
        wait = context.waits[backlog.name].tightest
        if wait and is_growing(context, backlog):
            yield Detection(_finding(context, backlog, wait), linger_seconds=0)


def is_growing(context: DiagnosisContext, backlog: Backlog) -> bool:
    wait = context.waits[backlog.name].tightest
    if wait is None:
        return False
    if context.open_finding(key_of("backlog_growing", backlog)) or _misses_limit(backlog, wait):
        return True
    if wait.seconds <= 1.5 * backlog.log.usual_wait_seconds(context.now, wait.limit_seconds):
        return False  # A batch that comes every night, and drains in time.
    return backlog.rises(max(RATE_SECONDS, GROWTH_PART_OF_LIMIT * wait.limit_seconds))


def _misses_limit(backlog: Backlog, wait: Wait) -> bool:
    """A job has waited past its limit, or the last in line will, even at the best pace that chance allows."""
    if wait.seconds >= wait.limit_seconds:
        return True
    rates, ahead = backlog.rates, backlog.next_wait_seconds
    if (
        not rates
        or not ahead
        or not backlog.turned_over
        or rates.departed < ENOUGH_JOBS
        or backlog.seconds < RATE_SECONDS
    ):
        return False
    newest_seconds = min((job.age_seconds or 0.0 for job in backlog.queue.waiting_jobs), default=0.0)
    return newest_seconds + ahead / (1 + 3 / math.sqrt(rates.departed)) >= wait.limit_seconds


def is_draining(context: DiagnosisContext, backlog: Backlog) -> bool:
    rates = backlog.rates_over(context.paced(9))
    was = context.open_finding(key_of("backlog_growing", backlog))
    shrinks = rates is not None and rates.last.waiting < rates.first.waiting
    return backlog.drain_seconds is not None and (shrinks or bool(was and was.recovering))


def _finding(context: DiagnosisContext, backlog: Backlog, wait: Wait) -> Finding:
    waits, waiting, oldest = context.waits[backlog.name], backlog.queue.waiting, backlog.oldest_seconds
    most, drain = waits.most_waiting, backlog.drain_seconds
    stands_still = backlog.next_wait_seconds is None and 2 * wait.seconds >= wait.limit_seconds
    return Finding(
        id="backlog_growing",
        key=key_of("backlog_growing", backlog),
        severity="critical" if stands_still or _misses_limit(backlog, wait) else "warning",
        since=backlog.at - backlog.seconds,
        recovering=is_draining(context, backlog),
        summary=f"{counted(waiting, 'job is', 'jobs are')} waiting, the oldest for {duration(oldest)}",
        subject=context.subject(most, queue=backlog.name),
        evidence=present(
            Evidence(
                f"The oldest job has waited {duration(oldest)}. The wait limit of "
                f"{context.name_of(wait.workflow_id)} is {duration(wait.limit_seconds)}",
                "oldest_wait_seconds",
                oldest,
                "seconds",
            ),
            Evidence(
                f"{context.name_of(most)} has {waits.counts[most]} of the waiting executions",
                "waiting_jobs",
                waiting,
            )
            if most
            else None,
            flow_evidence(backlog),
            Evidence(
                f"At these rates, the backlog drains in {duration(drain)}", "drain_seconds", drain, "seconds"
            )
            if drain is not None
            else None,
        ),
        execution_ids=tuple(j.execution_id for j in backlog.queue.waiting_jobs[:10] if j.execution_id),
        muted=EXPECTED if waits.expected else None,
    )


def flow_evidence(backlog: Backlog) -> Evidence | None:
    if backlog.rates is None:
        return None
    rates = backlog.arrivals, backlog.rates.departures
    period, seconds = ("s", 1) if max(rates) >= 0.1 else ("min", 60) if max(rates) >= 0.002 else ("h", 3600)
    arrive, finish = (f"{number(value * seconds)}/{period}" for value in rates)
    return Evidence(
        f"Jobs arrive at {arrive} and finish at {finish}", "arrivals_per_second", rates[0], "per_second"
    )


def account_evidence(context: DiagnosisContext, backlog: Backlog) -> Evidence | None:
    account = context.slot_use[backlog.name].account
    return Evidence(account.text, "slots_needed", account.needed_slots) if account else None


def database_time(context: DiagnosisContext) -> Evidence | None:
    """Set if most of the slot time goes to n8n's own queries."""
    for backlog in context.backlogs:
        seconds, held = context.slot_use[backlog.name].database_seconds, backlog.slot_seconds or 0.0
        if seconds and seconds >= held / 2:
            text = (
                f"A job holds its slot for {duration(held)}, and {duration(min(held, seconds))} of that "
                "goes to n8n's own database queries"
            )
            return Evidence(text, "database_seconds", seconds, "seconds")
    return None


def database_is_busy(context: DiagnosisContext) -> bool:
    """Slot time goes to queries, and PostgreSQL is working on them: it is the server, not the distance."""
    working = sum(use.active_ratio * use.client.sessions for use in context.pools)
    active = sum(backlog.queue.active for backlog in context.backlogs)
    held = sum(use.client.sessions for use in context.pools)
    return database_time(context) is not None and working > 0 and working >= 0.4 * min(active, held)


def unexplained(context: DiagnosisContext) -> tuple[str, ...]:
    """For a backlog with no proven cause: what it could be, and the check that would tell."""
    if context.executions is None:
        return ("The database cannot be read. Without it, too few slots and a slow service look the same.",)
    if database_is_busy(context):
        return (
            "Most slot time goes to n8n's own queries, and PostgreSQL is busy with them. Check its CPU and "
            "disk. If either is at its limit, more workers or a larger pool make it worse.",
        )
    backlog = max(context.backlogs, key=lambda backlog: backlog.queue.waiting, default=None)
    if backlog is None or not backlog.holders:
        return ("Open a running execution in n8n and see which node it is in.",)
    workflow_id, pace = next(iter(backlog.holders)), context.slot_use[backlog.name].pace
    name = context.name_of(workflow_id)
    if not context.baselines.of(workflow_id).slot_seconds:
        known = f"The usual duration of {name} is not known"
    elif pace is None or pace >= 0.6 or not backlog.turned_over:
        known = f"It is too early to tell. That will be settled when more runs of {name} have finished"
    else:
        known = f"Runs of {name} take longer than usual"
    edit = recent_edit(context, workflow_id, backlog.at - backlog.seconds)
    return present(
        f"{known}. The cause is either too few slots or a slow service. Open a recent run in n8n, and "
        "compare its slowest node with the normal response time of that service. Add workers only if they "
        "match.",
        f"{edit.text}." if edit else None,
        more_evidence(context, workflow_id),
    )


FINDING = FindingType(
    id="backlog_growing",
    when="A job has waited past its limit, or will. Or the queue has grown for half a minute or more, to a "
    "depth that chance does not explain. A burst that drains in time is not a finding.",
    detect=detect,
)

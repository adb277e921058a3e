"""The symptom: jobs wait, and it is getting worse. Once open, the finding stays until they are gone."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.waits import Wait, misses_limit
from n8n_vitals.diagnosis.findings.advice import more_evidence, recent_edit
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    key_of,
    need_backlogs,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.diagnosis.findings.wording import flow_evidence
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

EXPECTED = "A backlog is expected at this time"

GUESS = (
    "Do not add workers or raise concurrency on a guess: if a service or the database is the limit, that "
    "makes it worse."
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    for backlog in need_backlogs(context):
        wait = context.waits[backlog.name].tightest
        if wait and context.is_growing(backlog):
            waits = context.waits[backlog.name].waits
            counting = [it for it in waits if not it.expected] or waits
            late = [it.workflow_id for it in counting if _is_too_long(backlog, it)] * _is_too_long(
                backlog, wait
            )
            finding = harming(_finding(context, backlog, wait), (it.workflow_id for it in counting), late)
            yield Detection(finding, linger_seconds=0)


def _is_too_long(backlog: Backlog, wait: Wait) -> bool:
    stands_still = backlog.next_wait_seconds is None and 2 * wait.seconds >= wait.limit_seconds
    return stands_still or misses_limit(backlog, wait)


def _finding(context: DiagnosisContext, backlog: Backlog, wait: Wait) -> Finding:
    waits, waiting, oldest = context.waits[backlog.name], backlog.queue.waiting, backlog.oldest_seconds
    most, drain = waits.most_waiting, backlog.drain_seconds
    return Finding(
        id="backlog_growing",
        key=key_of("backlog_growing", backlog),
        since=backlog.at - backlog.seconds,
        recovering=backlog.is_draining,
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
        do=("Find the cause before you change anything. The evidence does not show it yet.",),
        avoid=(GUESS,),
        confirm=_unexplained(context, backlog),
        muted=EXPECTED if waits.expected else None,
    )


def _unexplained(context: DiagnosisContext, backlog: Backlog) -> tuple[str, ...]:
    """For a backlog with no proven cause: what it could be, and the check that would tell."""
    if context.executions is None:
        return ("The database cannot be read. Without it, too few slots and a slow service look the same.",)
    if context.database_is_busy:
        return (
            "Most slot time goes to n8n's own queries, and PostgreSQL is busy with them. Check its CPU and "
            "disk. If either is at its limit, more workers or a larger pool make it worse.",
        )
    if lag := context.computing.lag_in(backlog):
        return (f"{lag} Check its CPU use first. If that is at its limit, give n8n more cores.",)
    if not backlog.holders:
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
        "compare its slowest node with the normal response time of that service.",
        f"{edit.text}." if edit else None,
        more_evidence(context, workflow_id),
    )


FINDING = FindingType(
    id="backlog_growing",
    when="A job has waited past its limit, or will. Or the queue has grown for half a minute or more, to a "
    "depth that chance does not explain. A burst that drains in time is not a finding.",
    detect=detect,
)

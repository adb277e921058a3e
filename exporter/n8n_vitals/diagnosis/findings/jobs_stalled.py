"""Jobs have lost their worker."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import restart_cost
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need_queues, present
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    backlogs = need_queues(context)
    jobs = [job for backlog in backlogs for job in context.consumers[backlog.name].abandoned]
    failed = [trace.execution for trace in context.traces_within(45) if trace.error == "stalled"]
    if not jobs and not failed:
        return
    workflows = Counter([context.workflow_of(job) for job in jobs] + [run.workflow_id for run in failed])
    workflow_id = workflows.most_common(1)[0][0]
    ids = {job.execution_id for job in jobs if job.execution_id} | {run.id for run in failed}
    count = max(len(ids), len(jobs))
    finding = Finding(
        id="jobs_stalled",
        severity="warning" if context.is_1x and not failed else "critical",
        summary=f"{counted(count, 'job')} lost {'its' if count == 1 else 'their'} worker, "
        f"{'all' if len(workflows) == 1 else 'most'} of {context.name_of(workflow_id)}",
        subject=context.subject(workflow_id),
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
            restart_cost(context),
        ),
        avoid=("Do not retry them without checking. A retry repeats whatever they had already done.",),
        execution_ids=tuple(sorted(ids)[:20]),
    )
    # Long enough for the loss of every worker to show as that instead.
    frozen_fleet = any(_stands_still(context, backlog) for backlog in backlogs)
    yield Detection(
        harming(finding, workflows),
        confirm_seconds=40 if frozen_fleet else 9,
        trouble="stall",
        leads_to=frozenset({"loss", "disconnection", "failure"}),
    )


def _stands_still(context: DiagnosisContext, backlog: Backlog) -> bool:
    """Redis hands a frozen worker jobs that get no lock, well before its old locks are overdue."""
    recent = backlog.rates_over(8)
    moving = context.consumers[backlog.name].live and recent and recent.departed
    return bool(backlog.queue.waiting) and not moving


FINDING = FindingType(
    id="jobs_stalled",
    when="Nobody renews an active job's lock.",
    detect=detect,
    alert=alerts.EXECUTIONS_LOST,
)

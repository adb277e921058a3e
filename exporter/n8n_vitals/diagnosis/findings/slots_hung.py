"""Executions that are far older than usual, do not finish, and hold the slots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from n8n_vitals.diagnosis.baselines.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.hung import hung_jobs, may_wait_for_a_runner
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import (
    RUNNER_STEP,
    recent_edit,
    release_slots,
    restart_cost,
    set_timeouts,
    timeout_evidence,
)
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    key_of,
    need_backlogs,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming, is_losing_to_hangs
from n8n_vitals.diagnosis.findings.wording import flow_evidence
from n8n_vitals.model.readings.queue import Job
from n8n_vitals.model.report import Bottleneck, Evidence, Finding
from n8n_vitals.model.units import duration

HOLDS_THE_SLOTS = 0.4


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    for backlog in need_backlogs(context):
        hung = hung_jobs(context, backlog, context.slowdowns)
        slots = backlog.slots or backlog.queue.active
        was_open = context.open_finding(key_of("slots_hung", backlog))
        share = HOLDS_THE_SLOTS * (0.5 if was_open else 1 if backlog.present else 1.5)
        if hung and len(hung) >= max(min(2, slots) if backlog.slots else 3, share * slots):
            finding, holds = _finding(context, backlog, hung, max(slots, len(hung)))
            workflow_ids = frozenset(context.workflow_of(job) or "" for job in hung)
            yield Detection(
                _with_harms(context, finding, backlog, hung),
                holds if backlog.present else None,
                len(hung) / slots,
                trouble="slow_runs",
                leads_to=frozenset({"slow_runs", "slow_calls", "gave_up"}),
                scope=Scope(frozenset(_shared_services(context, workflow_ids)), workflow_ids),
            )


def _with_harms(context: DiagnosisContext, finding: Finding, backlog: Backlog, hung: list[Job]) -> Finding:
    """The hung runs are lost to their own workflows, and while jobs wait, their slots are lost to all."""
    jobs = defaultdict[str, list[Job]](list)
    for job in hung:
        jobs[context.workflow_of(job) or ""].append(job)
    losing = [
        key for key in jobs if finding.confidence == "high" and is_losing_to_hangs(context, key, jobs[key])
    ]
    everyone = [None] * backlog.present
    return harming(finding, [*jobs, *everyone], [*losing, *everyone * (finding.severity == "critical")])


def _shared_services(context: DiagnosisContext, workflow_ids: Iterable[str]) -> set[str]:
    return set.intersection(*(set(time_by_service(context, key)) for key in workflow_ids)) - {COMPUTE}


def _finding(
    context: DiagnosisContext, backlog: Backlog, hung: list[Job], slots: int
) -> tuple[Finding, Bottleneck]:
    counts = Counter(context.workflow_of(job) or "" for job in hung)
    workflow_id = counts.most_common(1)[0][0]
    name, steps, usual = (
        context.name_of(workflow_id),
        context.steps_of(workflow_id),
        context.baselines.of(workflow_id).usual,
    )
    whose = name if len(counts) == 1 else f"{len(counts)} workflows, such as {name},"
    longest = max(job.run_seconds or 0.0 for job in hung)
    loop = next((step for step in steps if step.calls_webhook), None) if backlog.present else None
    step = loop or (steps[0] if len(steps) == 1 and steps[0].kind == "call" else None)
    # The host that every hung run calls, if there is only one.
    shared = _shared_services(context, counts)
    hosts = {s.host for s in steps} | {node.host for node in context.baselines.of(workflow_id).nodes.values()}
    host = next(iter(shared)) if len(shared) == 1 and shared <= hosts and not loop else None
    calls_out = not loop and bool(time_by_service(context, workflow_id).keys() - {COMPUTE})
    for_runner = not loop and may_wait_for_a_runner(
        context, counts, min(job.run_seconds or 0.0 for job in hung)
    )
    is_known = bool(usual.count or loop or context.timeout_seconds(workflow_id))
    finding = Finding(
        id="slots_hung",
        key=key_of("slots_hung", backlog),
        severity="critical" if len(hung) >= slots and backlog.present else "warning",
        reason="runner_or_service" if for_runner else None,
        confidence="high" if is_known else "low",
        since=backlog.at - longest,
        summary=f"{name} holds {counts[workflow_id]} of {slots} slots while it waits for its own n8n"
        if loop
        else f"Hung executions of {whose} hold {len(hung)} of {slots} slots"
        if backlog.slots
        else f"{len(hung)} executions of {whose} are hung",
        subject=context.subject(workflow_id, node=step.name if step else None, host=host),
        evidence=present(
            Evidence(
                f"They have run for up to {duration(longest)}"
                + (f". A run of {name} usually takes {duration(usual.mean_seconds)}" if usual.count else ""),
                "longest_run_seconds",
                longest,
                "seconds",
            ),
            Evidence(
                f"{loop.name} calls a webhook of this n8n, whose job needs a slot too", "calls_itself", 1
            )
            if loop
            else None,
            Evidence(
                "They all have a Code node, and none has been served since. So they wait either for a task "
                "runner or for a service",
                "served_runs",
                0,
            )
            if for_runner
            else None,
            timeout_evidence(context, workflow_id),
            recent_edit(context, workflow_id, backlog.at - longest),
            flow_evidence(backlog),
        ),
        do=present(
            RUNNER_STEP if for_runner else None,
            release_slots(context, host)
            if not loop
            else f"Stop those executions in n8n. Then replace {loop.name} with an Execute Sub-workflow node, "
            "which runs in its caller's slot.",
            set_timeouts(context, workflow_id),
        ),
        avoid=(
            "Do not add workers or raise concurrency: new slots would fill with the same hung work.",
            f"Do not kill the workers lightly. {restart_cost(context)}",
        ),
        confirm=()
        if is_known
        else (f"The usual duration of {name} is not known. Check whether so long a run is normal.",),
        execution_ids=tuple(job.execution_id for job in hung[:20] if job.execution_id),
    )
    return finding, "downstream" if calls_out and not for_runner else "self"


FINDING = FindingType(
    id="slots_hung",
    when="Runs that are 25 times older than usual, or past their timeout, and do not finish, hold "
    "40% of the slots. With no "
    "backlog, it takes 60%. For a workflow that calls no service, 8 times older is enough.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self` or `downstream`",
)

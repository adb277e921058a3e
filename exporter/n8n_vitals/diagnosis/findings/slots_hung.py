"""Executions that are far older than usual, do not finish, and hold the slots."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import (
    recent_edit,
    release_slots,
    restart_cost,
    set_timeouts,
    timeout_evidence,
)
from n8n_vitals.diagnosis.context import DiagnosisContext, key_of
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.responsiveness import EFFECT_ON_A_CALL
from n8n_vitals.diagnosis.evidence.services import COMPUTE, time_by_service
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import flow_evidence
from n8n_vitals.diagnosis.findings.base import FindingType, need_backlogs, need_executions, present
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.queue import Job
from n8n_vitals.model.report import Bottleneck, Evidence, Finding
from n8n_vitals.model.units import duration

HUNG_SECONDS = 28.0
"""A frozen worker shows by its locks within this time, and looks the same until then."""
HUNG_FACTOR = 25
"""Times the usual duration. Below it, runs that wait for a service count as slow."""
HOLDS_THE_SLOTS = 0.4


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    for backlog in need_backlogs(context):
        abandoned = context.consumers[backlog.name].abandoned
        hung = [
            job
            for job in backlog.queue.active_jobs
            if _is_hung(context, backlog, job) and job not in abandoned
        ]
        hung += _behind_the_same_service(context, backlog, hung)
        slots = backlog.slots or backlog.queue.active
        was_open = context.open_finding(key_of("slots_hung", backlog))
        share = HOLDS_THE_SLOTS * (0.5 if was_open else 1 if backlog.present else 1.5)
        if hung and len(hung) >= max(min(2, slots) if backlog.slots else 3, share * slots):
            finding, lever = _finding(context, backlog, hung, slots)
            yield Detection(finding, lever if backlog.present else None)


def _behind_the_same_service(context: DiagnosisContext, backlog: Backlog, hung: list[Job]) -> list[Job]:
    """Short runs show first that a service does not answer. Long runs that call it are then hung as well."""
    if len(hung) < 3:
        return []
    shared = set.intersection(
        *(set(time_by_service(context, context.workflow_of(job) or "")) for job in hung)
    )
    return [
        job
        for job in backlog.queue.active_jobs
        if job not in hung
        and (shared - {COMPUTE}) & time_by_service(context, context.workflow_of(job) or "").keys()
        and (job.run_seconds or 0.0)
        > max(HUNG_SECONDS, context.baselines.of(context.workflow_of(job)).usual.long_seconds)
    ]


def _is_hung(context: DiagnosisContext, backlog: Backlog, job: Job) -> bool:
    age = job.run_seconds or 0.0
    if age < max(
        context.paced(HUNG_SECONDS), EFFECT_ON_A_CALL * (context.responsiveness.delay_seconds or 0.0)
    ):
        return False
    workflow_id = context.workflow_of(job) or ""
    baseline, services = context.baselines.of(workflow_id), time_by_service(context, workflow_id)
    # Where runs do finish, after about as long or while this one waits, the service is slow and not hung.
    finished = [
        e for s in context.slowdowns if s.service in services for e in s.change.examples if not e.running
    ]
    if age <= 1.5 * max([baseline.run.recent_seconds, *(example.seconds for example in finished)]):
        return False
    if any(e.node and context.now - e.at < max(age / 4, 2 * e.seconds) for e in finished):
        return False
    if not baseline.usual.count:
        return backlog.present and age >= context.deployment.max_wait_seconds / 2
    factor = HUNG_FACTOR if services.keys() - {COMPUTE} else HUNG_FACTOR / 3
    return age >= max(factor * baseline.usual.typical_seconds, 2 * baseline.usual.long_seconds)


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
    shared = set.intersection(*(set(time_by_service(context, key)) for key in counts)) - {COMPUTE}
    hosts = {s.host for s in steps} | {node.host for node in context.baselines.of(workflow_id).nodes.values()}
    host = next(iter(shared)) if len(shared) == 1 and shared <= hosts and not loop else None
    calls_out = not loop and bool(time_by_service(context, workflow_id).keys() - {COMPUTE})
    finding = Finding(
        id="slots_hung",
        key=key_of("slots_hung", backlog),
        severity="critical" if len(hung) >= slots and backlog.present else "warning",
        confidence="high" if usual.count or loop else "low",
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
            timeout_evidence(context, workflow_id),
            recent_edit(context, workflow_id, backlog.at - longest),
            flow_evidence(backlog),
        ),
        do=(
            release_slots(context, host)
            if not loop
            else f"Stop those executions in n8n. Then replace {loop.name} with an Execute Sub-workflow node, "
            "which runs in its caller's slot.",
            set_timeouts(context, workflow_id),
        ),
        avoid=(
            "Do not add workers: new slots would fill with the same hung work.",
            f"Do not kill the workers lightly. {restart_cost(context)}",
        ),
        confirm=()
        if usual.count or loop
        else (f"The usual duration of {name} is not known. Check whether so long a run is normal.",),
        execution_ids=tuple(job.execution_id for job in hung[:20] if job.execution_id),
    )
    return finding, "downstream" if calls_out else "self"


FINDING = FindingType(
    id="slots_hung",
    when="Runs that are 25 times older than usual, and do not finish, hold 40% of the slots. With no "
    "backlog, it takes 60%. For a workflow that calls no service, 8 times older is enough.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self` or `downstream`",
    explains={"downstream_slow", "workflow_failing"},
)

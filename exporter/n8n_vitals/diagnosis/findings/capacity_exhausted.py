"""There are too few slots."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import more_workers
from n8n_vitals.diagnosis.context import DiagnosisContext, key_of
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.load import Load
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import (
    database_is_busy,
    database_time,
    flow_evidence,
    is_growing,
    more_evidence,
)
from n8n_vitals.diagnosis.findings.base import FindingType, need_backlogs, need_executions, present
from n8n_vitals.diagnosis.findings.services import EXPLAINS, calls_own_instance
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.executions import Step
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration, number

ORDER = (
    "More slots mean more runs side by side, which finish out of order. Where order matters, guard it in the "
    "data: write only if the record's version or timestamp is newer."
)


def pace_shares(context: DiagnosisContext, backlog: Backlog) -> tuple[float, float]:
    """The parts of slot time that run at their usual pace, and that are slower for no reason of our own."""
    normal = slower = 0.0
    for load in context.loads_of(backlog):
        if load.is_subworkflow:
            continue
        # Time that cannot be a service's: pauses, the queue of this same n8n, or more items than usual.
        calls = [
            n
            for n in load.nodes
            if n.last.kind == "call" and not calls_own_instance(context, load.workflow_id, n.last.name)
        ]
        others = [n for n in load.nodes if n.last.kind in ("subworkflow", "compute")]
        doubtful = sum(n.seconds_per_run for n in calls + others if not n.as_usual)
        overdue = any((job.run_seconds or 0) > 2 * load.traced_seconds + 10 for job in load.jobs)
        traced = bool(load.nodes) and load.representative and not overdue
        as_usual = doubtful < 0.3 * load.traced_seconds if traced else load.pace == "normal"
        steps = context.workflows[load.workflow_id].steps if load.workflow_id in context.workflows else None
        only_sleeps = bool(steps) and all(step.kind == "sleep" for step in steps or ())
        if as_usual or only_sleeps:
            normal += load.share
        elif load.pace == "slower":
            slower += load.share
    return normal, slower


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    for backlog in need_backlogs(context):
        if not is_growing(context, backlog) or not backlog.slots or not backlog.rates:
            continue
        normal, slower = pace_shares(context, backlog)
        fullest = max(queue.active for _, queue in backlog.last(10))
        if normal < 0.6 or slower >= EXPLAINS or fullest < 0.7 * backlog.slots or not backlog.throughput:
            continue
        if not database_is_busy(context):
            yield Detection(_capacity(context, backlog, normal), lever="self", linger_seconds=10)


def _calling_itself(context: DiagnosisContext, backlog: Backlog) -> tuple[Load, Step] | None:
    """A workflow that holds many slots while it waits for other jobs of this n8n, whose load it causes."""
    steps = (
        (load, step)
        for load in context.loads_of(backlog)
        for step in context.steps_of(load.workflow_id)
        if load.share >= EXPLAINS and step.calls_webhook
    )
    waiting = {workflow.id for workflow in context.workflows.values() if workflow.caller_waits}
    return next(((load, step) for load, step in steps if step.target_workflow_id in waiting), None)


def _capacity(context: DiagnosisContext, backlog: Backlog, normal: float) -> Finding:
    loop = _calling_itself(context, backlog)
    load = loop[0] if loop else next(load for load in context.loads_of(backlog) if not load.is_subworkflow)
    workers, usual_workers = backlog.queue.workers, context.state.usual_workers.get(backlog.name, 0)
    lost = usual_workers - workers if workers is not None and usual_workers > workers else 0
    seconds = load.run_spread.mean_seconds if load.representative else load.slot_seconds
    drain, queries = backlog.drain_seconds, database_time(context)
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
        subject=context.subject(load.workflow_id, queue=backlog.name),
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
            *more_workers(context, backlog),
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
            None if proven else more_evidence(context, load.workflow_id),
        ),
    )


FINDING = FindingType(
    id="capacity_exhausted",
    title="There are too few slots",
    stage="workers",
    when="The backlog grows, slots are full, and runs take their usual time.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
    avoid="Do not add more workers than the connection budget allows.",
    workers_help=True,
)

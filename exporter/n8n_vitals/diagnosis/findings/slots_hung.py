"""Hung executions hold the slots."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import restart_cost
from n8n_vitals.diagnosis.context import DiagnosisContext, key_of
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.load import Load
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import flow_evidence
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need_backlogs,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.queue import Job
from n8n_vitals.model.report import Bottleneck, Evidence, Finding
from n8n_vitals.model.units import duration

HUNG_SECONDS = 28.0

HUNG_WITHOUT_BASELINE_SECONDS = 60.0


def _hung_jobs(context: DiagnosisContext, backlog: Backlog, load: Load) -> list[Job]:
    usual = load.usual_long_seconds
    if usual is None and not backlog.present:
        return []
    after = HUNG_WITHOUT_BASELINE_SECONDS if usual is None else max(HUNG_SECONDS, 3 * usual)
    # Runs that do finish after about as long are slow, not hung.
    finished = [run.run_seconds or 0.0 for run in load.runs if run.status == "success"]
    after = max(after, 1.5 * max(finished, default=0.0))
    abandoned = context.consumers[backlog.name].abandoned
    return [job for job in load.jobs if (job.run_seconds or 0) >= after and job not in abandoned]


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    for backlog in need_backlogs(context):
        hung = {
            load: jobs for load in context.loads_of(backlog) if (jobs := _hung_jobs(context, backlog, load))
        }
        slots = backlog.slots or backlog.queue.active
        count = sum(map(len, hung.values()))
        if not hung or count < max(2 if slots > 1 else 1, slots * (0.4 if backlog.present else 0.6)):
            continue
        load = max(hung, key=lambda load: len(hung[load]))
        jobs, steps = hung[load], context.steps_of(load.workflow_id)
        longest = max(job.run_seconds or 0.0 for job in jobs)
        loop = next((step for step in steps if step.calls_webhook), None) if backlog.present else None
        calls = [step for step in steps if step.kind == "call"]
        step = loop or (calls[0] if len(calls) == 1 and len(steps) == 1 else None)
        host = calls[0].host if not loop and len({call.host for call in calls}) == 1 else None
        usual = load.usual_seconds
        timeout = max(60, round(3 * (load.usual_long_seconds or 100), -1))
        finding = Finding(
            id="slots_hung",
            key=key_of("slots_hung", backlog),
            severity="critical" if count >= slots and backlog.present else "warning",
            confidence="high" if usual is not None or loop else "low",
            summary=f"{load.name} holds {len(jobs)} of {slots} slots, waiting for its own n8n"
            if loop
            else f"Hung executions of {load.name} hold {len(jobs)} of {slots} slots",
            subject=context.subject(load.workflow_id, node=step.name if step else None, host=host),
            evidence=present(
                Evidence(
                    f"They have run for up to {duration(longest)}"
                    + (f", against about {duration(usual)} usually" if usual else ""),
                    "longest_run_seconds",
                    longest,
                    "seconds",
                ),
                Evidence(
                    f"{loop.name} calls a webhook of this n8n, whose job needs a slot too", "calls_itself", 1
                )
                if loop
                else None,
                *flow_evidence(backlog),
            ),
            do=(
                f"Stop those executions in n8n, then replace {loop.name} with an Execute Sub-workflow node, "
                "which runs in its caller's slot."
                if loop
                else f"Stop those executions in n8n, and check {host or 'what they are waiting for'}.",
                f"Give {load.name} a timeout of about {timeout:.0f} s in its settings, and its calls one "
                "of their own.",
            ),
            avoid=(
                "New slots fill with the same hung work.",
                f"Killing the workers has a price: {restart_cost(context)}",
            ),
            confirm=()
            if usual or loop
            else (f"There is no baseline for {load.name}: is so long a run normal?",),
            execution_ids=tuple(job.execution_id for job in jobs[:20] if job.execution_id),
        )
        lever: Bottleneck = "downstream" if calls and not loop else "self"
        yield Detection(finding, lever if backlog.present else None)


FINDING = FindingType(
    id="slots_hung",
    title="Hung executions hold the slots",
    stage="workers",
    when="Runs three times older than a long one, and about 30 s or more, hold 40% of the slots; 60% "
    "with no backlog.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self` or `downstream`",
    avoid="Do not just add workers: their slots would hang as well.",
)

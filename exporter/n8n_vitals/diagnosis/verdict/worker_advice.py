"""All advice on the number of workers. It follows the lever, and gives the scaling signal's own number."""

import math
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.queue_log import ENOUGH_JOBS
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.advice import set_concurrency
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.diagnosis.findings.service_wording import QUICK_LIMIT
from n8n_vitals.diagnosis.verdict.lever import Decision
from n8n_vitals.diagnosis.verdict.scaling import need_of, room_for_workers, trial_size
from n8n_vitals.model.report import Evidence, Finding, Scale
from n8n_vitals.model.units import counted, duration, rate


def with_worker_advice(
    context: DiagnosisContext, finding: Finding, backlog: Backlog, decision: Decision, scale: Scale | None
) -> Finding:
    """For the cause of this backlog, or for the backlog itself while it has none."""
    kind = FINDINGS[finding.id]
    if kind.short_of == "slots":
        evidence = Evidence(decision.text.removesuffix("."), "run_seconds", backlog.slot_seconds, "seconds")
        confidence = finding.confidence if decision.answer == "yes" else "low"
        finding = replace(finding, evidence=(*finding.evidence, evidence), confidence=confidence)
    if scale and decision.most_workers and scale.desired_workers < scale.current_workers:
        workers = counted(scale.desired_workers, "worker")
        step = f"Go back to {workers}. The extra ones did not make more runs finish."
        # A lower concurrency is worked out for the workers that there are now.
        others = (text for text in finding.do if not text.startswith(QUICK_LIMIT))
        return replace(finding, do=(step, *others))
    if scale.trial if scale else decision.may_try and context.regular:
        avoid = [text for text in finding.avoid if kind.short_of or "Do not add workers" not in text]
        limit = "Do not go further before you know what the trial has bought."
        steps = () if finding.id == "backlog_growing" else finding.do
        return replace(finding, do=(*steps, _trial(context, backlog, scale)), avoid=(limit, *avoid))
    if backlog.queue.workers != 0 and (decision.answer == "yes" or (kind.short_of == "slots" and scale)):
        return replace(finding, do=(*finding.do, *_more_slots(context, backlog, scale)))
    return finding


def _trial(context: DiagnosisContext, backlog: Backlog, scale: Scale | None) -> str:
    old = scale.current_workers if scale else backlog.concurrency.value
    new = scale.desired_workers if scale else trial_size(old)
    if new == old or backlog.rates is None or not backlog.rates.departed:
        return f"Keep {counted(old, 'worker') if scale else 'the limit'} for now."
    step = f"run {counted(new, 'worker')}" if scale else f"set {set_concurrency(context, new)}"
    finished = backlog.rates.departures
    seconds = max(60.0, 2 * (backlog.slot_seconds or 0.0) + 3 * ENOUGH_JOBS / finished)
    return (
        f"As a trial, {step} in place of {old}. If that helps, runs will finish at about "
        f"{rate(finished * new / old)} within {duration(seconds)}, against {rate(finished)} now. If they do "
        f"not, go back to {old}."
    )


def _more_slots(context: DiagnosisContext, backlog: Backlog, scale: Scale | None) -> list[str]:
    need, concurrency = need_of(context, backlog), backlog.concurrency.value
    if need is None or (scale is None and not context.regular):
        return ["Add slots. Too little is known yet to say how many."]
    if scale is None:
        limit = math.ceil(need.slots)
        first = "to PostgreSQL and then " if context.deployment.database_type == "sqlite" else ""
        raise_it = [
            f"Raise the limit from {concurrency} to {limit} ({set_concurrency(context, limit)}) and restart "
            f"n8n. {need.text}.",
            f"If the one process is short of CPU or memory at that limit, move {first}to queue mode with "
            "workers.",
        ]
        return raise_it if limit > concurrency else []
    desired, current, room = scale.desired_workers, scale.current_workers, room_for_workers(context, backlog)
    order = (
        f"Run {counted(desired, 'worker')} in place of {current}"
        if desired > current
        else f"Keep {counted(desired, 'worker')}"
    )
    steps = [f"{order}.", f"{scale.reason}."]
    if room is not None and need.workers > room == desired:
        raised = math.ceil(need.slots / room)
        steps.append(
            f"If they have the CPU and memory for it, raise their concurrency to {raised} "
            f"({set_concurrency(context, raised)}). For more workers, raise max_connections or put PgBouncer "
            "in front of PostgreSQL."
        )
    elif desired > current and room is not None:
        steps.append(f"PostgreSQL has enough free connections for up to {counted(room, 'worker')}.")
    elif desired > current and context.budget is None:
        steps.append("First check that PostgreSQL has free connections for them (max_connections).")
    return steps

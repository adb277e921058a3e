"""The advice to add workers. It is written last, so that it gives the scaling signal's own number."""

import math
from dataclasses import replace

from n8n_vitals.diagnosis.advice import set_concurrency
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings.base import MORE_SLOTS
from n8n_vitals.diagnosis.scaling import need_of, room_for_workers
from n8n_vitals.model.report import Finding, Scale
from n8n_vitals.model.units import counted


def with_worker_advice(context: DiagnosisContext, finding: Finding, scales: dict[str, Scale]) -> Finding:
    backlog = next((b for b in context.backlogs if b.name == finding.subject.get("queue")), None)
    if finding.id not in MORE_SLOTS or backlog is None:
        return finding
    return replace(finding, do=(*finding.do, *_more_slots(context, backlog, scales.get(backlog.name))))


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

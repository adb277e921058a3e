"""The measures of a tick, in the form in which the report shows them."""

from collections import Counter
from heapq import nlargest
from statistics import fmean

from n8n_vitals.diagnosis.baselines.usual import WorkflowBaseline, name_and_type
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.diagnosis.verdict.severity import is_lowered
from n8n_vitals.model.report import Finding, Flow, Headroom, NodeLoad, Pool, WorkflowLoad
from n8n_vitals.model.units import number, percent, size

WORKFLOWS_SHOWN = 12
NODES_SHOWN = 8


def flow(context: DiagnosisContext, backlog: Backlog, findings: tuple[Finding, ...]) -> Flow:
    queue, rates, waits = backlog.queue, backlog.rates, context.waits[backlog.name]
    own = [f for f in findings if f.id == "backlog_growing" and f.subject.get("queue") == backlog.name]
    muted = any(finding.muted for finding in own) or any(
        mute.finding == "backlog_growing"
        and mute.subject in (None, backlog.name, waits.most_waiting, context.name_of(waits.most_waiting))
        and (mute.until is None or context.now < mute.until)
        for mute in context.deployment.mutes
    )
    counting = (wait for wait in waits.waits if not (wait.expected or is_lowered(context, wait.workflow_id)))
    ratios = [wait.seconds / wait.limit_seconds for wait in counting]
    return Flow(
        queue=backlog.name,
        waiting=queue.waiting,
        active=queue.active,
        concurrency=backlog.concurrency,
        oldest_wait_seconds=queue.oldest_wait_seconds,
        workers=queue.workers,
        slots=backlog.slots,
        arrivals_per_second=backlog.arrivals if rates else None,
        departures_per_second=rates.departures if rates else None,
        slot_seconds=backlog.slot_seconds,
        utilisation=min(1.0, rates.mean_active / backlog.slots) if rates and backlog.slots else None,
        drain_seconds=backlog.drain_seconds,
        wait_limit_seconds=waits.waits[0].limit_seconds
        if waits.waits
        else context.deployment.max_wait_seconds,
        wait_limit_ratio=None if queue.oldest_wait_seconds is None else max(ratios, default=0.0),
        backlog_expected=muted or waits.expected,
    )


def pools(context: DiagnosisContext, findings: tuple[Finding, ...]) -> tuple[Pool, ...]:
    named = {
        (finding.subject.get("client_address"), finding.subject.get("application_name"))
        for finding in findings
        if finding.id == "pool_exhausted"
    }
    return tuple(
        use.summary((use.client.client_address, use.client.application_name) in named)
        for use in context.pools
    )


def _rates(context: DiagnosisContext) -> dict[str, float]:
    """Runs a second, of the workflows that have just run. That of a rare one comes from its last runs."""
    succeeded, failed, seconds = context.outcomes(30)
    recent = succeeded + failed
    if len(recent) < WORKFLOWS_SHOWN:
        recent.update(dict.fromkeys(sum(context.outcomes(300)[:2], Counter[str]()), 0))
    rates = {}
    for workflow_id, count in recent.items():
        starts = context.baselines.of(workflow_id).rhythm.starts_at[-10:]
        rare = count < 5 and len(starts) > 1
        rates[workflow_id] = (
            ratio(len(starts) - 1, context.now - starts[0]) if rare else ratio(count, seconds)
        )
    return rates


def workflow_loads(context: DiagnosisContext) -> tuple[WorkflowLoad, ...]:
    active: Counter[str] = Counter()
    for backlog in context.backlogs:
        busy = fmean(queue.active for _, queue in backlog.series[-4:])
        active.update({workflow_id: share * busy for workflow_id, share in backlog.holders.items()})
    total, rates = active.total(), _rates(context)
    loads = []
    for workflow_id in nlargest(
        WORKFLOWS_SHOWN, sorted({*active, *rates} - {""}), lambda w: (active[w], rates.get(w, 0))
    ):
        baseline, per_second = context.baselines.of(workflow_id), rates.get(workflow_id, 0.0)
        # A sub-workflow's share is the part of its parents' slot time that it accounts for.
        in_parents = baseline.nested and not _is_detached(context, workflow_id)
        held = per_second * baseline.run.recent_seconds if in_parents else active[workflow_id]
        loads.append(
            WorkflowLoad(
                workflow_id=workflow_id,
                name=context.name_of(workflow_id),
                slot_share=round(min(1.0, ratio(held, total)), 3),
                mean_active=round(active[workflow_id], 2),
                per_second=round(per_second, 4),
                run_seconds=baseline.run.recent_seconds or None,
                baseline_seconds=baseline.usual.mean_seconds if baseline.usual.count else None,
                nodes=_node_loads(baseline)[:NODES_SHOWN],
            )
        )
    return tuple(sorted(loads, key=lambda load: -load.slot_share))


def _is_detached(context: DiagnosisContext, workflow_id: str) -> bool:
    steps = (step for workflow in context.workflows.values() for step in workflow.steps or ())
    return {step.detaches for step in steps if step.target_workflow_id == workflow_id} == {True}


def _node_loads(baseline: WorkflowBaseline) -> tuple[NodeLoad, ...]:
    loads = (
        NodeLoad(
            name=name_and_type(key)[0],
            kind=node.kind,
            host=node.host,
            mean_seconds=round(node.recent_seconds or node.usual.mean_seconds, 3),
            baseline_seconds=round(node.usual.mean_seconds, 3) if node.usual.count else None,
            calls_per_run=round(node.items, 2),
        )
        for key, node in baseline.nodes.items()
        if node.kind
    )
    return tuple(sorted(loads, key=lambda load: -load.mean_seconds))


def pruning_lag_seconds(context: DiagnosisContext) -> float | None:
    return (
        max(context.storage.pruning_lags(context.deployment.retention).values()) if context.storage else None
    )


def headroom(context: DiagnosisContext, flows: tuple[Flow, ...]) -> tuple[Headroom, ...]:
    found = [
        Headroom(
            "slots",
            entry.utilisation,
            f"{number(entry.utilisation * entry.slots)} of {entry.slots} slots are busy on average"
            + (
                f" (assuming a concurrency of {entry.concurrency.value})"
                * (entry.concurrency.origin == "assumed")
            ),
        )
        for entry in flows
        if entry.utilisation is not None and entry.slots
    ]
    if context.sessions and (limit := context.sessions.tightest_limit):
        text = f"{limit.used} of {limit.usable} usable connections are taken"
        found.append(Headroom("connections", limit.used / max(1, limit.usable), text))
    if context.redis and context.redis.max_bytes and context.redis.used_bytes is not None:
        used = context.redis.used_bytes / context.redis.max_bytes
        found.append(
            Headroom("redis_memory", used, f"Redis uses {percent(used)} of {size(context.redis.max_bytes)}")
        )
    if context.storage and (disk := context.disk_bytes):
        stored = context.storage.used_bytes
        found.append(Headroom("disk", stored / disk, f"{size(stored)} of {size(disk)} is in use"))
    return tuple(sorted([*found, *_host_headroom(context)], key=lambda entry: -entry.used_ratio))


def _host_headroom(context: DiagnosisContext) -> list[Headroom]:
    at_once: Counter[str] = Counter()
    per_second: Counter[str] = Counter()
    for workflow_id, rate in _rates(context).items() if context.deployment.host_limits else ():
        for node in _node_loads(context.baselines.of(workflow_id)):
            at_once.update({node.host or "": rate * node.mean_seconds})
            per_second.update({node.host or "": rate * node.calls_per_run})
    found = []
    for host, limit in context.deployment.host_limits.items():
        measures = (
            (at_once, limit.concurrent_calls, "calls at once"),
            (per_second, limit.calls_per_second, "calls a second"),
        )
        for used, allowed, unit in measures:
            if allowed and host in used:
                text = f"{host} gets {number(used[host])} of its {number(allowed)} {unit}"
                found.append(Headroom(f"host:{host}", used[host] / allowed, text))
    return found

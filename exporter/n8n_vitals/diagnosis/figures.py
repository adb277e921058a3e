"""The measures of a tick, in the form in which the report shows them."""

from collections import Counter

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.connections import tightest_limit
from n8n_vitals.diagnosis.evidence.load import Load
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
    ratios = [wait.seconds / wait.limit_seconds for wait in waits.waits if not wait.expected]
    return Flow(
        queue=backlog.name,
        waiting=queue.waiting,
        active=queue.active,
        concurrency=backlog.concurrency,
        oldest_wait_seconds=queue.oldest_wait_seconds,
        workers=queue.workers,
        slots=backlog.slots,
        arrivals_per_second=rates.arrivals if rates else None,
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


def workflow_loads(context: DiagnosisContext) -> tuple[WorkflowLoad, ...]:
    busy = [load for load in context.loads if load.share or load.per_second]
    return tuple(_workflow_load(load) for load in busy[:WORKFLOWS_SHOWN])


def _workflow_load(load: Load) -> WorkflowLoad:
    nodes = tuple(
        NodeLoad(
            name=node.last.name,
            kind=node.last.kind,
            host=node.host,
            mean_seconds=round(node.seconds_per_run, 3),
            baseline_seconds=round(node.usual.seconds.mean_seconds, 3) if node.usual else None,
            calls_per_run=round(sum(run.items for run in node.runs) / node.traces, 2),
        )
        for node in load.nodes[:NODES_SHOWN]
    )
    return WorkflowLoad(
        workflow_id=load.workflow_id,
        name=load.name,
        slot_share=round(load.share, 3),
        mean_active=round(load.mean_active, 2),
        per_second=round(load.per_second, 4),
        run_seconds=load.run_spread.mean_seconds if load.representative else load.slot_seconds,
        baseline_seconds=load.usual_seconds,
        nodes=nodes,
    )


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
    if context.sessions and (limit := tightest_limit(context.sessions)):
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
    for load in context.loads if context.deployment.host_limits else ():
        for node in load.nodes:
            calls = sum(run.items for run in node.runs) / node.traces
            at_once.update({node.host or "": load.per_second * node.seconds_per_run})
            per_second.update({node.host or "": load.per_second * calls})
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

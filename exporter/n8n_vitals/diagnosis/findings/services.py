"""What the rules about downstream services share: names, weights, and how to ease off."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from n8n_vitals.diagnosis.advice import set_concurrency
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.load import Load, Node
from n8n_vitals.diagnosis.evidence.overlap import overlaps
from n8n_vitals.diagnosis.findings.base import (
    present,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.diagnosis.stats import quantile, ratio
from n8n_vitals.model.report import Evidence
from n8n_vitals.model.units import counted, duration, number, percent

Trouble = Literal["throttling", "failing"]

THROTTLING_CODES = frozenset({"420", "429", "509", "529"})

EXPLAINS = 0.3
"""The part of all slot time from which a service, not the number of slots, is the reason for a backlog."""

MORE_CALLS = "Adding workers or concurrency sends it more calls at once."


def trouble_of(code: str | None) -> Trouble | None:
    """Any other 4xx is the service working, and saying no to one request."""
    if code in THROTTLING_CODES:
        return "throttling"
    return "failing" if code and (code == "408" or code.startswith("5") or not code.isdigit()) else None


def calls_own_instance(context: DiagnosisContext, workflow_id: str, node_name: str) -> bool:
    return any(step.calls_webhook and step.name == node_name for step in context.steps_of(workflow_id))


def service_name(host: str | None, node_name: str) -> str:
    return host or f"The service behind the node {node_name}"


def service_key(finding_id: str, host: str | None, workflow_id: str, node_name: str) -> str:
    return f"{finding_id}:{host or f'{workflow_id}/{node_name}'}"


def _one_per_service(suspicions: list[Detection]) -> Iterator[Detection]:
    """Several workflows may call one host. The finding names the one with most at stake."""
    by_key: dict[str, list[Detection]] = {}
    for suspicion in sorted(suspicions, key=lambda suspicion: -suspicion.weight):
        by_key.setdefault(suspicion.finding.key, []).append(suspicion)
    for first, *rest in by_key.values():
        others = sorted({s.finding.subject["workflow"] for s in rest} - {first.finding.subject["workflow"]})
        also = Evidence(f"It also affects {', '.join(others[:5])}", "other_workflows", len(others))
        evidence = (*first.finding.evidence, also) if others else first.finding.evidence
        weight = first.weight + sum(suspicion.weight for suspicion in rest)
        yield replace(first, finding=replace(first.finding, evidence=evidence), weight=weight)


def with_levers(context: DiagnosisContext, suspicions: list[Detection]) -> Iterator[Detection]:
    """During a backlog, weights are shares of slot time, and services may explain it together."""
    merged = list(_one_per_service(suspicions))
    explains = sum(suspicion.weight for suspicion in merged) >= EXPLAINS
    for suspicion in merged:
        yield (
            replace(suspicion, lever="downstream" if explains else None) if context.backlogged else suspicion
        )


def ease_off(
    context: DiagnosisContext, load: Load, host: str | None, node_name: str, trouble: str
) -> tuple[str, ...]:
    """Fewer calls at once, down to the level at which the service was last seen to cope."""
    limit = context.deployment.host_limits.get(host or "")
    safe = limit.concurrent_calls if limit else None
    known = f"its configured limit of {safe}" if safe else ""
    if safe is None and (safe := _coped_with(context, load, node_name, trouble)):
        known = f"the {safe} at which it still coped"
    now = (
        f"About {number(load.mean_active)} runs of {load.name} are active at once. "
        if load.mean_active > 1
        else ""
    )
    workers = 1 if context.regular else sum(queue.workers or 0 for queue in context.queues)
    each = max(1, safe // max(1, workers)) if safe else None
    lower = any(each and each < backlog.concurrency.value for backlog in context.backlogs)
    return present(
        f"Send {host or 'it'} fewer calls at once{f', no more than {known}' if safe else ''}: slow the "
        f"callers of {load.name}, or set Batching on {node_name}.",
        f"{now}As a quick cap, {set_concurrency(context, each)}"
        f"{'' if context.regular else ' on ' + counted(workers, 'worker')} holds them to {each * workers}, "
        "but slows every workflow."
        if each and lower and workers
        else None,
        "If the volume is needed, ask the service's owner for a higher limit.",
    )


def _coped_with(context: DiagnosisContext, load: Load, node_name: str, trouble: str) -> int | None:
    points = [
        (o.in_flight, node)
        for o in overlaps(context, load)
        for node in o.trace.nodes
        if node.name == node_name
    ]
    fastest = min((node.seconds for _, node in points if not node.code), default=0.0)
    if trouble == "slow" or any(node.retries for _, node in points):
        # Calls queue at the service, or pause between tries, so count from those that get through.
        own = [node for trace in load.traces for node in trace.nodes if node.name == node_name]
        served = load.per_second * ratio(sum(not node.code for node in own), len(own))
        return max(1, round(served * fastest)) if served else None
    bad = [count for count, node in points if trouble_of(node.code)]
    return max(1, int(quantile(bad, 0.1) or 1) - 1) if len(bad) >= 3 else None


def slowdown(node: Node) -> Evidence:
    usual = node.usual.seconds.mean_seconds if node.usual else 0.0
    now = node.spread.mean_seconds
    return Evidence(
        f"{node.last.name} takes {duration(now)}, against {duration(usual)} usually",
        "node_seconds",
        now,
        "seconds",
    )


def slot_share_of(name: str, share: float) -> Evidence:
    return Evidence(
        f"{percent(share)} of all slot time is spent waiting in {name}", "slot_share", share, "ratio"
    )

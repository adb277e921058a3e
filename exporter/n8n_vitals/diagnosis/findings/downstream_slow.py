"""A downstream service is slow."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines import node_key
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.load import Load, Node
from n8n_vitals.diagnosis.evidence.overlap import Overlap, overlaps
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import more_evidence
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.services import (
    MORE_CALLS,
    calls_own_instance,
    ease_off,
    service_key,
    service_name,
    slot_share_of,
    slowdown,
    with_levers,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.diagnosis.stats import elasticity, quantile
from n8n_vitals.model.readings.executions import Step
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, number


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    found: list[Detection | None] = []
    for load in context.loads:
        if load.traces and load.representative:
            found += [_slow_node(context, load, node) for node in load.nodes if node.last.kind == "call"]
        else:
            found.append(_slow_workflow(context, load))
    return with_levers(context, list(present(*found)))


def _is_own_delay(context: DiagnosisContext, added_seconds: float) -> bool:
    """A busy event loop adds to a call about what it adds to a start-up."""
    return added_seconds < 3 * (context.responsiveness.delay_seconds or 0.0)


def _matters(context: DiagnosisContext, key: str, factor: float, added_seconds: float) -> bool:
    """Without a backlog a slowdown harms little, so it takes a larger one to be worth a person's time."""
    if context.backlogged or context.open_finding(key):
        return added_seconds >= 0.1
    return factor >= 2.5 and added_seconds >= 1.0


def _slow_node(context: DiagnosisContext, load: Load, node: Node) -> Detection | None:
    name = node.last.name
    if node.usual is None or not node.slower or len(node.runs) < 3:
        return None
    key = service_key("downstream_slow", node.host, load.workflow_id, name)
    added = node.spread.mean_seconds - node.usual.seconds.mean_seconds
    if not _matters(context, key, node.spread.factor_over(node.usual.seconds), added):
        return None
    if _is_own_delay(context, added / max(1, node.last.runs)) or calls_own_instance(
        context, load.workflow_id, name
    ):
        return None
    shape = _shape(context, load, node, key)
    congested = shape is not None and (shape.value or 0) >= 0.5
    share, startup = load.share_of(node.excess_seconds), context.responsiveness.startup_seconds
    service = service_name(node.host, name)
    finding = Finding(
        id="downstream_slow",
        key=key,
        confidence="high" if node.usual.seconds.count >= 3 and startup is not None else "medium",
        summary=f"{service} slows down the more calls {load.name} makes at once"
        if congested
        else f"{service} has become slow to answer {load.name}",
        subject=context.subject(load.workflow_id, node=name, host=node.host),
        evidence=present(
            slowdown(node),
            shape,
            slot_share_of(name, load.share_of(node.seconds_per_run)) if context.backlogged else None,
            Evidence(
                f"Workers are responsive: they start an execution within {duration(startup)}",
                "startup_seconds",
                startup,
                "seconds",
            )
            if startup is not None
            else None,
        ),
        do=ease_off(context, load, node.host, name, "slow")
        if congested
        else (
            f"Check {node.host or 'that service'} and tell its owner: the delay is theirs, or on the way "
            "to them.",
            f"Set a timeout on {name}, so that it cannot hold slots that other workflows need.",
        ),
        avoid=(
            "Adding workers or concurrency makes each call slower still, and finishes no more of them."
            if congested
            else "Adding workers or concurrency piles more calls on a service that is already struggling.",
        ),
        confirm=present(
            f"{name} retries on failure, and a retry that succeeds leaves no trace: this may be hidden "
            "throttling. Look for 429s in the service's log."
            if node.last.retries
            else None
        ),
        execution_ids=tuple(trace.execution.id for trace in load.traces[-10:]),
    )
    return Detection(finding, weight=share, confirm_seconds=4 if context.backlogged else 14)


def _shape(context: DiagnosisContext, load: Load, node: Node, key: str) -> Evidence | None:
    """Whether the time rises with concurrency. Any slowdown raises concurrency in its turn, so only the runs
    since it began can tell; and once the slots are full, only what was seen before they were."""
    usual = node.usual.seconds if node.usual else None
    points: list[tuple[float, float]] = []
    for overlap in overlaps(context, load):
        seconds = _seconds_in(overlap, node.key)
        if seconds is not None and usual and (points or seconds > 1.5 * usual.typical_seconds + 0.05):
            points.append((overlap.in_flight, seconds))
    low, high = min(points, default=(0, 0)), max(points, default=(0, 0))
    if len(points) < 5 or high[0] < 2 * low[0]:
        before = context.open_finding(key)
        return next((e for e in before.evidence if e.name == "concurrency_slope"), None) if before else None
    slope = elasticity(points)
    at_high = quantile((seconds for count, seconds in points if count >= 0.8 * high[0]), 0.5) or high[1]
    verdict = "It rises with concurrency" if slope >= 0.5 else "It is slow at any concurrency"
    text = (
        f"{verdict}: {duration(low[1])} with {number(low[0])} at once, "
        f"{duration(at_high)} with {number(high[0])}"
    )
    return Evidence(text, "concurrency_slope", round(slope, 2), "ratio") if not 0.25 < slope < 0.5 else None


def _seconds_in(overlap: Overlap, key: str) -> float | None:
    return next((node.seconds for node in overlap.trace.nodes if node_key(node) == key), None)


def _slow_workflow(context: DiagnosisContext, load: Load) -> Detection | None:
    """With no payloads to read: the workflow is slower, it calls out, and the workers are not at fault."""
    steps = context.steps_of(load.workflow_id)
    calls = [step for step in steps if step.kind == "call" and not step.calls_webhook]
    now = load.run_spread.mean_seconds if load.representative else load.slot_seconds
    if load.pace != "slower" or not calls or now is None or load.usual_seconds is None:
        return None
    usual = max(load.usual_seconds, 0.05)
    step = calls[0] if len(calls) == 1 else None
    host = calls[0].host if len({call.host for call in calls}) == 1 else None
    key = service_key("downstream_slow", host, load.workflow_id, step.name if step else "")
    if (
        now < 1.6 * usual
        or not _matters(context, key, now / usual, now - usual)
        or _is_own_delay(context, now - usual)
    ):
        return None
    if not load.representative and load.per_second * 20 < 3:
        return None
    if now - usual < 3 * max(other.untraced_compute_seconds for other in context.loads):
        return None  # Workflows that call nothing have slowed as well.
    rivals = [step for step in steps if step.kind != "call"]
    finding = Finding(
        id="downstream_slow",
        key=key,
        confidence="low" if rivals or context.responsiveness.delay_seconds is None else "medium",
        summary=f"{load.name} has become slow, most likely waiting on {host or 'a service that it calls'}",
        subject=context.subject(load.workflow_id, node=step.name if step else None, host=host),
        evidence=(
            Evidence(
                f"A run takes {duration(now)}, against about {duration(usual)}", "run_seconds", now, "seconds"
            ),
            Evidence(f"It calls out in {_names(calls)}", "calling_nodes", len(calls)),
        ),
        do=(f"Check {host or 'the services behind ' + _names(calls)} for slow answers or a rate limit.",),
        avoid=(MORE_CALLS,),
        confirm=present(
            f"The time could also be in {_names(rivals)}: check the workers' CPU." if rivals else None,
            more_evidence(context, load.workflow_id),
        ),
    )
    return Detection(
        finding, weight=load.share * (1 - usual / now), confirm_seconds=4 if context.backlogged else 19
    )


def _names(steps: list[Step]) -> str:
    return ", ".join(step.name for step in steps[:4])


FINDING = FindingType(
    id="downstream_slow",
    title="A downstream service is slow",
    stage="downstream",
    when="A node that calls out takes 1.6 times its usual time, while workers are responsive. With no "
    "backlog: 2.5 times, and a second more.",
    detect=detect,
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`, in a backlog",
    avoid="Do not add workers or raise concurrency: that sends the service more calls at once.",
)

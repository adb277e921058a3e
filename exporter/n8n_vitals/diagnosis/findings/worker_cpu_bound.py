"""Workers are short of CPU."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.load import Load, Node
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import flow_evidence, is_growing, more_evidence
from n8n_vitals.diagnosis.findings.base import (
    MORE_SLOTS,
    FindingType,
    need_backlogs,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.services import EXPLAINS
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Bottleneck, Evidence, Finding
from n8n_vitals.model.units import duration, percent

SLOW_START_SECONDS = 0.35
"""A responsive worker needs 10 to 25 ms, or 260 ms over a 40 ms link; a busy event loop, 600 ms and more."""


def _computing(context: DiagnosisContext) -> list[tuple[float, Load, Node]]:
    """Nodes that compute, with their shares of all slot time, the largest first."""
    found = [
        (load.share_of(node.seconds_per_run), load, node)
        for load in context.loads
        for node in load.nodes
        if node.last.kind == "compute"
    ]
    return sorted(found, key=lambda entry: (-entry[2].seconds_per_run * entry[1].per_second, -entry[0]))


def _cores_computing(context: DiagnosisContext) -> float:
    """Seconds a second that each worker spends in nodes that compute."""
    workers = max(1, sum(backlog.queue.workers or 0 for backlog in context.backlogs))
    return sum(node.seconds_per_run * load.per_second for _, load, node in _computing(context)) / workers


def _untraced_hog(context: DiagnosisContext) -> Load | None:
    """With no payload to read: a workflow that calls nothing, has slowed, and holds many of the slots."""
    if sum(use.saturated for use in context.pools) >= len(context.pools) / 2:
        return None  # Waiting for a connection slows such a workflow too.
    slow = (load for load in context.loads if load.untraced_compute_seconds >= 2 * SLOW_START_SECONDS)
    return next((load for load in slow if load.share >= EXPLAINS), None)


def computes_hard(context: DiagnosisContext) -> bool:
    """Evidence of a shortage of CPU that does not fit trouble with the database."""
    sluggish = (context.responsiveness.delay_seconds or 0.0) >= SLOW_START_SECONDS
    contended = any(not node.as_usual for _, _, node in _computing(context))
    return (sluggish and contended and _cores_computing(context) >= 0.5) or _untraced_hog(context) is not None


def _link_is_slow(context: DiagnosisContext) -> bool:
    """A distant database delays every start-up by the same few round trips; a busy event loop, unevenly."""
    trips = [use.round_trip_seconds for use in context.pools if use.round_trip_seconds]
    startup = context.responsiveness.typical_startup_seconds or context.responsiveness.delay_seconds or 0.0
    steady = [use for use in context.pools if use.round_trip_seconds and use.round_trip_seconds >= 0.01]
    every_client = len(trips) > 0 and len(steady) == len(trips)
    return any(use.saturated for use in context.pools) or (every_client and startup <= 25 * min(trips) < 5)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    backlogs = need_backlogs(context)
    computing, responsiveness = _computing(context), context.responsiveness
    was_open = context.open_finding("worker_cpu_bound") is not None
    # Code that sleeps looks like code that computes, until runs side by side slow each other down.
    contended = [(share, load, node) for share, load, node in computing if not node.as_usual]
    busy_share = sum(share for share, _, _ in contended)
    cores = _cores_computing(context)
    delay = responsiveness.delay_seconds or 0.0
    typical = responsiveness.typical_startup_seconds
    sluggish = delay >= SLOW_START_SECONDS * (0.6 if was_open else 1) and (typical is None or typical >= 0.08)
    sluggish = sluggish and (not _link_is_slow(context) or (cores >= 0.5 and bool(contended)))
    growing = any(is_growing(context, backlog) for backlog in backlogs)
    slowed = sum(load.share for load in context.loads if load.pace != "normal") >= EXPLAINS
    hog = _untraced_hog(context)
    if not (((busy_share >= 0.5 or hog) and growing) or (sluggish and (slowed or cores >= 0.5))):
        return
    seen = computing[0] if computing and (cores >= 0.25 or busy_share >= 0.5) else None
    load = seen[1] if seen else hog or next(iter(context.loads), None)
    where = f": {seen[2].last.name} in {seen[1].name} keeps them busy" if seen else ""
    proven = bool(seen and (sluggish or seen[2].slower))
    finding = Finding(
        id="worker_cpu_bound",
        confidence="high" if proven else "medium" if sluggish else "low",
        summary=f"{'n8n is' if context.regular else 'Workers are'} short of CPU{where}",
        subject=context.subject(load.workflow_id if load else None, node=seen[2].last.name if seen else None),
        evidence=present(
            Evidence(
                f"{seen[2].last.name} computes for {duration(seen[2].spread.typical_seconds)} a run"
                + (
                    f", against {duration(seen[2].usual.seconds.typical_seconds)} usually"
                    if seen[2].usual and seen[2].slower
                    else ""
                ),
                "node_seconds",
                seen[2].spread.typical_seconds,
                "seconds",
            )
            if seen
            else None,
            Evidence(
                f"{percent(busy_share)} of all slot time goes to nodes that compute",
                "slot_share",
                busy_share,
                "ratio",
            )
            if busy_share >= 0.4
            else None,
            Evidence(
                f"A worker takes up to {duration(delay)} just to start an execution, so calls look slow too",
                "startup_seconds",
                delay,
                "seconds",
            )
            if sluggish
            else None,
            Evidence(
                f"{hog.name} calls no service, yet takes {duration(hog.untraced_compute_seconds)} longer "
                "than usual",
                "added_seconds",
                hog.untraced_compute_seconds,
                "seconds",
            )
            if hog
            else None,
            *flow_evidence(backlogs[0]),
        ),
        do=present(
            "Give n8n more cores: run more workers on hosts that have idle ones, or lift their CPU limit. "
            "One worker can use about one core.",
            f"Make {seen[2].last.name} cheaper, or give it fewer items at a time." if seen else None,
        ),
        avoid=(
            "A higher concurrency, or more workers on the same cores, only makes each run slower.",
            "Do not blame the services that workflows call: their answers wait for the worker.",
        ),
        confirm=()
        if proven
        else present(
            "Check the workers' CPU use. If it is low, the code is waiting, not computing, and more "
            "slots help.",
            more_evidence(context, load.workflow_id) if load else None,
        ),
    )
    lever: Bottleneck | None = "self" if context.backlogged else None
    yield Detection(finding, lever, float(computes_hard(context)), confirm_seconds=0 if growing else 24)


FINDING = FindingType(
    id="worker_cpu_bound",
    title="Workers are short of CPU",
    stage="workers",
    when="Half of slot time goes to nodes that compute and have slowed, or workers take 350 ms to "
    "start a run and the database does not explain it.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
    avoid="Do not raise concurrency: the same cores would be shared among more jobs.",
    explains=MORE_SLOTS,
    workers_help=True,
)

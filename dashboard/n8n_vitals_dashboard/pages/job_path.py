"""The path of a job, from its trigger to the services it calls, with the bottleneck marked."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from n8n_vitals.model.catalogue import KINDS, Stage
from n8n_vitals.model.report import SEVERITY_LEVELS, Finding, Flow, Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.silenced import mute_of
from n8n_vitals_dashboard.words import is_loud

STAGES = {
    stage: tuple(kind.id for kind in KINDS.values() if kind.stage == stage) for stage in get_args(Stage)
}


@dataclass(frozen=True, slots=True)
class Mark:
    text: str
    tone: str
    """A severity, or `silenced`."""
    is_bottleneck: bool
    finding_id: str


def stage_of(finding: Finding) -> str | None:
    if finding.bottleneck == "downstream":
        return "downstream"
    return next((stage for stage, ids in STAGES.items() if finding.id in ids), None)


def marks(snapshot: Snapshot) -> dict[str, Mark]:
    """For each stage, the finding that explains the bottleneck, or else its most severe one."""
    found = {}
    for finding in reversed(snapshot.report.findings):
        if finding.severity != "info" and mute_of(finding, snapshot) and (stage := stage_of(finding)):
            found[stage] = Mark("Silenced", "silenced", False, finding.id)
    loud = filter(is_loud, snapshot.report.findings)
    for finding in sorted(loud, key=lambda f: (bool(f.bottleneck), SEVERITY_LEVELS[f.severity])):
        if finding.id.endswith("_unreachable"):
            text = "No answer"
        elif finding.recovering:
            text = "Recovering"
        elif finding.bottleneck not in (None, "unknown"):
            text = "Bottleneck"
        else:
            text = "Backlog" if finding.id == "backlog_growing" else finding.severity.capitalize()
        if stage := stage_of(finding):
            found[stage] = Mark(text, finding.severity, bool(finding.bottleneck), finding.id)
    return found


@dataclass(frozen=True, slots=True)
class Traffic:
    """All queues together. A sum is unknown when any of its parts is."""

    waiting: float | None
    active: float | None
    workers: float | None
    slots: float | None
    arrivals_per_second: float | None
    departures_per_second: float | None
    oldest_wait_seconds: float | None
    slot_seconds: float | None
    slots_assumed: bool


def traffic(flows: tuple[Flow, ...]) -> Traffic:
    def total(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return sum(known) if flows and len(known) == len(flows) else None

    def longest(values: Iterable[float | None]) -> float | None:
        return max((value for value in values if value is not None), default=None)

    # By arrivals, so that the arrivals × this time are the slots that all queues need.
    timed = [(flow.slot_seconds, flow.arrivals_per_second or 0) for flow in flows if flow.slot_seconds]
    times, weights = [seconds for seconds, _ in timed], [weight for _, weight in timed]
    return Traffic(
        waiting=total(flow.waiting for flow in flows),
        active=total(flow.active for flow in flows),
        workers=total(flow.workers for flow in flows),
        slots=total(flow.slots for flow in flows),
        arrivals_per_second=total(flow.arrivals_per_second for flow in flows),
        departures_per_second=total(flow.departures_per_second for flow in flows),
        oldest_wait_seconds=longest(flow.oldest_wait_seconds for flow in flows),
        slot_seconds=fmean(times, weights) if len(times) > 1 and any(weights) else longest(times),
        slots_assumed=any(flow.concurrency.origin == "assumed" for flow in flows),
    )


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    """Its host, or the node that calls it where the host cannot be known."""
    seconds: float
    usual_seconds: float | None
    """Both: for one run of the node that spends the most time on it."""


def refusals(report: Report) -> Finding | None:
    """The finding about a service that rejects or fails calls. Those are quick, so its times look fine."""
    ids = ("downstream_throttling", "downstream_failing")
    found = (finding for finding in report.findings if finding.id in ids and finding.severity != "info")
    return max(found, key=is_loud, default=None)


def busiest_service(report: Report) -> Service | None:
    """The one that a finding names, or else the one that holds the most slot time."""
    about = [f for f in report.findings if f.severity != "info" and stage_of(f) == "downstream"]
    named = max(about, key=is_loud).subject if about else {}
    weights = Counter[tuple[bool, Service]]()
    for load in report.workflows:
        for node in load.nodes:
            if node.kind == "call":
                is_node = (load.workflow_id, node.name) == (named.get("workflow_id"), named.get("node"))
                is_named = is_node or (node.host is not None and node.host == named.get("host"))
                service = Service(node.host or node.name, node.mean_seconds, node.baseline_seconds)
                weights.update({(is_named, service): load.per_second * node.mean_seconds})
    candidates = [key for key in weights if key[0] or not named]
    return max(candidates, key=lambda key: weights[key])[1] if candidates else None

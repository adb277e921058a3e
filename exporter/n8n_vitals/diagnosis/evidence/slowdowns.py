"""The services that have become slow, and how sure that is."""

import math
from collections import Counter
from dataclasses import dataclass

from n8n_vitals.diagnosis.baselines import Service
from n8n_vitals.diagnosis.evidence.changes import Change, Example
from n8n_vitals.diagnosis.evidence.responsiveness import EFFECT_ON_A_CALL
from n8n_vitals.diagnosis.evidence.services import COMPUTE, service_of, time_by_service
from n8n_vitals.diagnosis.stats import quantile
from n8n_vitals.diagnosis.view import View


@dataclass(frozen=True, slots=True)
class Slowdown:
    service: str
    change: Change
    workflow_id: str | None = None
    """Set if only this workflow's calls have slowed."""
    rivals: tuple[str, ...] = ()
    """Other services of the same runs, where only whole runs were seen."""

    @property
    def factor(self) -> float:
        return math.exp(self.change.log_factor)

    @property
    def traced(self) -> list[Example]:
        """The slow calls that were seen in payloads."""
        return [example for example in self.change.examples if example.node]

    @property
    def examples(self) -> list[Example]:
        return self.traced or self.change.examples

    @property
    def added_seconds(self) -> float:
        return quantile((e.seconds - e.usual_seconds for e in self.examples[-10:]), 0.5) or 0.0

    @property
    def none_finished(self) -> bool:
        return all(example.running for example in self.change.examples)

    def more_calls(self, service: Service, now: float) -> float | None:
        """How many times its usual calls it has had since it slowed, if that is clearly more.

        Slow calls overlap more, so overlap says nothing of which came first. The number of calls does."""
        if not service.calm_seconds:
            return None
        expected = service.calm_runs / service.calm_seconds * (now - self.change.since)
        chance = 3 * math.sqrt(expected * (1 + expected / service.calm_runs))
        return (
            service.changed_runs / expected
            if service.changed_runs > expected + max(expected, chance)
            else None
        )


def measure_slowdowns(view: View) -> list[Slowdown]:
    """Suspected ones too. Runs that call several services count against one of them only."""
    baselines = view.baselines
    found = {
        name: Slowdown(name, change)
        for name, service in baselines.services.items()
        if (change := service.slowness.suspected) and change.examples
    }
    # One host serves many endpoints, so a node can be slow alone.
    for workflow_id in sorted(baselines.changed):
        baseline = baselines.workflows[workflow_id]
        own = [(service_of(view, workflow_id, key, n.kind, n.host), n) for key, n in baseline.nodes.items()]
        whole = (
            []
            if baseline.has_traces
            else [(name, baseline.run) for name in time_by_service(view, workflow_id)]
        )
        for name, timing in (*own, *whole):
            if name and timing.confirmed and not (name in found and found[name].change.confirmed):
                found[name] = Slowdown(name, timing.confirmed, workflow_id)

    def likelihood(slowdown: Slowdown) -> tuple[bool, ...] | tuple[float, ...]:
        change = slowdown.change
        usual_share = sum(time_by_service(view, w).get(slowdown.service, 0.0) for w in change.workflows)
        was_named = view.open_finding(f"downstream_slow:{slowdown.service}") is not None
        return (
            len(slowdown.traced) >= 2,
            len(change.workflows),
            was_named,
            round(usual_share, 2),
            slowdown.service != COMPUTE,
        )

    kept: list[Slowdown] = []
    for slowdown in sorted(found.values(), key=likelihood, reverse=True):
        rival = (
            None
            if len(slowdown.traced) >= 2
            else next((k for k in kept if _explains(view, k, slowdown)), None)
        )
        if rival is None:
            kept.append(slowdown)
        elif not rival.traced and slowdown.change.workflows.keys() >= rival.change.workflows.keys():
            rivals = (*rival.rivals, slowdown.service)
            kept[kept.index(rival)] = Slowdown(rival.service, rival.change, rival.workflow_id, rivals)
    compute = next((slowdown for slowdown in kept if slowdown.service == COMPUTE), None)
    own_delay = EFFECT_ON_A_CALL * compute.added_seconds if compute and not compute.traced else 0.0
    return [s for s in kept if s is compute or s.traced or s.added_seconds >= own_delay]


def _explains(view: View, named: Slowdown, other: Slowdown) -> bool:
    calls_it = Counter(named.service in time_by_service(view, e.workflow_id) for e in other.change.examples)
    return calls_it[True] >= 2 * calls_it[False]

"""The services that have become slow, and how sure that is."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.baselines import Service
from n8n_vitals.diagnosis.evidence.changes import MOST_FROM_ONE_RUN, Change, Example
from n8n_vitals.diagnosis.evidence.responsiveness import (
    EFFECT_ON_A_CALL,
    EFFECT_ON_A_RUN,
    RECENT_SECONDS,
    SLOW_START_SECONDS,
    Responsiveness,
)
from n8n_vitals.diagnosis.evidence.services import COMPUTE, service_of, time_by_service
from n8n_vitals.diagnosis.stats import quantile, ratio
from n8n_vitals.diagnosis.view import View

CLOSE_CALL = 2 * MOST_FROM_ONE_RUN


@dataclass(frozen=True, slots=True)
class Slowdown:
    service: str
    change: Change
    workflow_id: str | None = None
    """Set if only this workflow's calls have slowed."""
    rivals: tuple[str, ...] = ()
    """Other services of the same runs, where only whole runs were seen."""
    held_up: bool = False
    """A busy worker, which is late to take each answer, would explain it as well."""
    blocks: bool = False
    """A node computes for longer, and workers are late to start other runs."""

    @property
    def factor(self) -> float:
        """From the finished runs. While most have not finished, their ages give a lower bound."""
        latest = self.change.examples[-10:]
        ages = [ratio(example.seconds, example.usual_seconds) for example in latest if example.running]
        bound = quantile(ages, 0.5) if self.change.finished < 3 or 2 * len(ages) > len(latest) else None
        return max(math.exp(self.change.log_factor), bound or 1.0)

    @property
    def traced(self) -> list[Example]:
        """The slow calls that were seen in payloads."""
        return [example for example in self.change.examples if example.node]

    @property
    def examples(self) -> list[Example]:
        return self.traced or self.change.examples

    @property
    def added_seconds(self) -> float:
        return quantile((e.seconds - e.usual_seconds for e in self.examples[-10:]), 0.8) or 0.0

    @property
    def none_finished(self) -> bool:
        return all(example.running for example in self.change.examples)

    def more_calls(self, service: Service, unfinished: int, now: float) -> float | None:
        """How many times its usual calls it has had since it slowed, if that is clearly more.

        Slow calls overlap more, so overlap says nothing of which came first. The number of calls does."""
        if service.calm_seconds <= 0 or now <= self.change.since:
            return None
        expected = service.calm_runs / service.calm_seconds * (now - self.change.since)
        chance = 3 * math.sqrt(expected * (1 + expected / service.calm_runs))
        arrived = service.changed_runs + unfinished
        return arrived / expected if arrived > expected + max(expected, chance) else None


def measure_slowdowns(view: View, responsiveness: Responsiveness) -> list[Slowdown]:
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
            if name and timing.confirmed:
                alone = Slowdown(name, timing.confirmed, workflow_id)
                if name not in found or _says_more(alone, found[name]):
                    found[name] = alone
    computing = found[COMPUTE].added_seconds if COMPUTE in found and found[COMPUTE].traced else 0.0
    own_seconds = max(computing, responsiveness.delay_seconds or 0.0)
    if min(computing, responsiveness.delay_seconds or 0.0) >= SLOW_START_SECONDS:
        found[COMPUTE] = replace(found[COMPUTE], blocks=found[COMPUTE].change.confirmed)
    blocked_since = _blocked_since(view, found.get(COMPUTE))
    found = {
        name: replace(it, held_up=_is_held_up(view, it, own_seconds, blocked_since))
        for name, it in found.items()
    }
    responsive = responsiveness.startup_seconds is not None and own_seconds < SLOW_START_SECONDS

    def likelihood(slowdown: Slowdown) -> tuple[bool, bool, float]:
        """Close calls go to the service that is named already, then to a call, then to the longer call."""
        callers = slowdown.change.workflows
        share = ratio(
            sum(time_by_service(view, key).get(slowdown.service, 0.0) for key in callers), len(callers)
        )
        was_named = view.open_finding(f"downstream_slow:{slowdown.service}") is not None
        lead = CLOSE_CALL * (was_named + (slowdown.service != COMPUTE) / 2 + share / 2)
        # Whole runs speak against the workers wherever they speak against a service.
        plausible = slowdown.service != COMPUTE or not responsive
        return len(slowdown.traced) >= 2, plausible, slowdown.change.evidence + lead

    kept: list[Slowdown] = []
    for slowdown in sorted(found.values(), key=likelihood, reverse=True):
        named = (
            None
            if len(slowdown.traced) >= 2
            else next((k for k in kept if _explains(view, k, slowdown)), None)
        )
        if named is None:
            kept.append(slowdown)
        elif len(named.traced) < 2 and slowdown.change.evidence >= 0.8 * named.change.evidence - CLOSE_CALL:
            kept[kept.index(named)] = replace(named, rivals=(*named.rivals, slowdown.service))
    return kept


def _blocked_since(view: View, computing: Slowdown | None) -> float:
    """From when a node is known to hold up the workers. An answer may then wait for many of its runs."""
    if (known := view.open_finding("worker_cpu_bound")) and known.confidence == "high":
        return known.since
    if computing and computing.blocks:
        return computing.change.since
    # While only some workers are blocked, many samples show nothing of it.
    since, last_seen_at = view.state.blocked or (math.inf, 0.0)
    return since if abs(view.now - last_seen_at) <= view.paced(RECENT_SECONDS) else math.inf


def _is_held_up(view: View, slowdown: Slowdown, own_seconds: float, blocked_since: float) -> bool:
    if slowdown.service == COMPUTE:
        return False
    if slowdown.change.since >= blocked_since - view.paced(30):
        return True
    effect = EFFECT_ON_A_CALL if slowdown.traced else EFFECT_ON_A_RUN
    return own_seconds >= SLOW_START_SECONDS and effect * own_seconds > slowdown.added_seconds


def _says_more(alone: Slowdown, pooled: Slowdown) -> bool:
    """Most nodes compute for a moment as ever, which keeps the one that does not from showing in the pool."""
    return not pooled.change.confirmed or (
        alone.service == COMPUTE and len(alone.traced) > len(pooled.traced) and len(pooled.traced) < 3
    )


def _explains(view: View, named: Slowdown, other: Slowdown) -> bool:
    calls_it = Counter(named.service in time_by_service(view, e.workflow_id) for e in other.change.examples)
    return calls_it[True] >= 2 * calls_it[False]

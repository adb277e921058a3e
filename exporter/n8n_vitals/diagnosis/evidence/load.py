"""Where slot time goes, by workflow and by node, and how that compares with the baselines."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal, TypeVar

from n8n_vitals.diagnosis.baselines import NodeBaseline, node_key
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.stats import Spread, quantile, ratio
from n8n_vitals.diagnosis.view import View
from n8n_vitals.model.readings.executions import Execution, NodeTrace, Trace
from n8n_vitals.model.readings.queue import Job

T = TypeVar("T")

Pace = Literal["normal", "slower", "unknown"]

RECENT_SECONDS = 20.0
ENOUGH_RUNS = 6
SLOWER_FACTOR = 1.6


def latest(timed: Sequence[tuple[float, T]], now: float, seconds: float, at_least: int) -> list[T]:
    """Those of the last `seconds`, and earlier ones where needed to make up `at_least`."""
    count = max(at_least, sum(now - at <= seconds for at, _ in timed))
    return [item for _, item in timed[-count:]]


@dataclass(frozen=True)
class Node:
    """One node over the workflow's recent traces."""

    key: str
    runs: tuple[NodeTrace, ...]
    traces: int
    usual: NodeBaseline | None

    @property
    def last(self) -> NodeTrace:
        return self.runs[-1]

    @cached_property
    def host(self) -> str | None:
        hosts = Counter(run.host for run in self.runs if run.host)
        return hosts.most_common(1)[0][0] if hosts else None

    @property
    def seconds_per_run(self) -> float:
        """Averaged over all the workflow's runs, also those that took another branch."""
        return sum(run.seconds for run in self.runs) / self.traces

    @cached_property
    def spread(self) -> Spread:
        """Scaled down to the usual number of items: a larger batch is not a slower service."""
        items = max(1.0, self.usual.items) if self.usual else math.inf
        scale = min(1.0, 1.25 * items / max(1.0, fmean(run.items for run in self.runs)))
        return Spread.of(run.seconds * scale for run in self.runs)

    @property
    def slower(self) -> bool:
        return bool(self.usual and self.spread.is_above(self.usual.seconds, SLOWER_FACTOR))

    @property
    def as_usual(self) -> bool:
        return bool(self.usual and self.spread.is_like(self.usual.seconds, SLOWER_FACTOR))

    @property
    def excess_seconds(self) -> float:
        """What its slowdown adds to an average run."""
        if not self.usual:
            return 0.0
        added = self.spread.mean_seconds - self.usual.seconds.mean_seconds
        return max(0.0, min(self.seconds_per_run, added * len(self.runs) / self.traces))


class Load:
    """One workflow over about the last 20 s."""

    def __init__(
        self, view: View, workflow_id: str, mean_active: float, per_second: float, jobs: list[Job]
    ) -> None:
        self._view = view
        self.workflow_id, self.name = workflow_id, view.name_of(workflow_id)
        self.mean_active, self.per_second, self.jobs = mean_active, per_second, jobs
        self.baseline = view.baselines.of(workflow_id)
        self.share = 0.0
        """Of all slot time. A sub-workflow's is the part of its parents' that it accounts for."""

    @cached_property
    def traces(self) -> list[Trace]:
        timed = self._view.traces.get(self.workflow_id, [])
        # A workflow that has finished nothing for a while is not described by what it did before.
        patience = max(90.0, 2 * self.baseline.run.long_seconds)
        if not timed or self._view.now - timed[-1][0] > patience:
            return []
        traces = latest(timed, self._view.now, RECENT_SECONDS, ENOUGH_RUNS)
        return [trace for trace in traces if trace.nodes and not trace.execution.resumed]

    @cached_property
    def runs(self) -> list[Execution]:
        timed = self._view.runs.get(self.workflow_id, [])
        return latest(timed, self._view.now, RECENT_SECONDS, ENOUGH_RUNS)

    @cached_property
    def run_spread(self) -> Spread:
        return Spread.of(run.run_seconds or 0.0 for run in self.runs)

    @cached_property
    def is_subworkflow(self) -> bool:
        return not self.mean_active and any(trace.execution.mode == "integrated" for trace in self.traces)

    @cached_property
    def nodes(self) -> list[Node]:
        """The slowest first."""
        runs: defaultdict[str, list[NodeTrace]] = defaultdict(list)
        for node in (node for trace in self.traces for node in trace.nodes if node.kind != "trigger"):
            runs[node_key(node)].append(node)
        usual = self.baseline.nodes
        nodes = [Node(key, tuple(found), len(self.traces), usual.get(key)) for key, found in runs.items()]
        return sorted(nodes, key=lambda node: -node.seconds_per_run)

    @cached_property
    def traced_seconds(self) -> float:
        """The mean duration of the traced runs."""
        durations = [trace.execution.run_seconds or 0.0 for trace in self.traces]
        return max(fmean(durations or [0.0]), sum(node.seconds_per_run for node in self.nodes))

    def share_of(self, seconds_per_run: float) -> float:
        """The part of all slot time that this much of each run stands for."""
        return self.share * min(1.0, ratio(seconds_per_run, self.traced_seconds))

    @cached_property
    def representative(self) -> bool:
        """Whether rows show its successes too. If not, they show only how long it takes to fail."""
        succeeded, failed, _ = self._view.outcomes(RECENT_SECONDS)
        mostly_fails = failed[self.workflow_id] > succeeded[self.workflow_id]
        return any(run.status == "success" for run in self.runs) or (bool(self.runs) and mostly_fails)

    @property
    def slot_seconds(self) -> float | None:
        """Active jobs ÷ finished runs, which needs neither rows nor payloads."""
        return self.mean_active / self.per_second if self.per_second and self.mean_active else None

    @cached_property
    def overhead_seconds(self) -> float:
        """The part of its slot time in which no node runs: n8n loading and saving it. 0 where too few
        runs have finished to tell."""
        turned_over = self.per_second * RECENT_SECONDS >= 2 * self.mean_active
        if not (turned_over and self.slot_seconds and self.representative):
            return 0.0
        in_nodes = sum(node.seconds_per_run for node in self.nodes)
        return max(0.0, self.slot_seconds - (in_nodes or self.run_spread.mean_seconds))

    @cached_property
    def untraced_compute_seconds(self) -> float:
        """With no payload to read: what a slowdown adds to a workflow that has no node to wait in."""
        workflow = self._view.workflows.get(self.workflow_id)
        if self.traces or workflow is None or workflow.steps is None or self.pace != "slower":
            return 0.0
        if any(step.kind != "compute" for step in workflow.steps):
            return 0.0
        now = self.run_spread.mean_seconds if self.representative else self.slot_seconds
        return max(0.0, (now or 0.0) - (self.usual_seconds or 0.0))

    @cached_property
    def usual_seconds(self) -> float | None:
        if self.baseline.run.count:
            return self.baseline.run.mean_seconds
        usual = self.baseline.occupancy
        return usual.job_seconds / usual.finished if usual.finished >= 3 else None

    @cached_property
    def usual_long_seconds(self) -> float | None:
        """A duration that it seldom exceeds. From sightings, the upper end of what so few of them allow."""
        if self.baseline.run.count:
            return self.baseline.run.long_seconds
        usual = self.baseline.occupancy
        if usual.finished < 3:
            return None
        margin = (2 * math.sqrt(usual.sightings) + 2) * self._view.deployment.interval_seconds
        return (usual.job_seconds + margin) / usual.finished

    @cached_property
    def pace(self) -> Pace:
        if self.usual_long_seconds is None:
            return "unknown"
        # Sightings give only a mean, and say nothing of how far single runs stray from it.
        patience = (2 if self.baseline.run.count else 5) * self.usual_long_seconds + 5
        overdue = [job for job in self.jobs if (job.run_seconds or 0) > patience]
        if len(overdue) >= max(2, len(self.jobs) / 3):
            return "slower"
        if self.baseline.run.count and self.representative:
            if self.run_spread.is_above(self.baseline.run, SLOWER_FACTOR):
                return "slower"
            return "normal" if self.run_spread.is_like(self.baseline.run, SLOWER_FACTOR) else "unknown"
        if self.slot_seconds is None:
            ages = [job.run_seconds or 0.0 for job in self.jobs]
            return "normal" if max(ages, default=0.0) <= self.usual_long_seconds else "unknown"
        finished = self.per_second * RECENT_SECONDS
        quickest_seconds = self.mean_active * RECENT_SECONDS / (finished + 2 * math.sqrt(finished) + 2)
        if quickest_seconds > 1.2 * self.usual_long_seconds + 0.3:
            return "slower"
        return "normal" if self.slot_seconds <= 1.15 * self.usual_long_seconds + 0.3 else "unknown"


def measure_loads(view: View, backlogs: Sequence[Backlog]) -> list[Load]:
    """The workflows that are running or have just run, those with the most slot time first."""
    mean_active: defaultdict[str, float] = defaultdict(float)
    jobs: defaultdict[str, list[Job]] = defaultdict(list)
    for backlog in backlogs:
        series = backlog.last(RECENT_SECONDS - 3)
        for _, queue in series:
            for job in queue.active_jobs:
                weight = queue.active / len(queue.active_jobs) / len(series)
                mean_active[view.workflow_of(job) or ""] += weight
        for job in backlog.queue.active_jobs:
            jobs[view.workflow_of(job) or ""].append(job)
    succeeded, failed, seconds = view.outcomes(RECENT_SECONDS)
    finished = succeeded + failed
    loads = [
        Load(view, key, mean_active.get(key, 0.0), ratio(finished[key], seconds), jobs.get(key, []))
        for key in sorted((mean_active.keys() | finished.keys() | view.traces.keys()) - {""})
    ]
    total = sum(mean_active.values())
    for load in loads:
        held = load.per_second * load.traced_seconds if load.is_subworkflow else load.mean_active
        load.share = min(1.0, ratio(held, total))
    return sorted(loads, key=lambda load: (-load.share, -load.per_second))


def spent_on_the_database(loads: Sequence[Load]) -> Load | None:
    """The workflow that shows it best, if most of all slot time goes to n8n's own queries."""
    slow = [load for load in loads if load.overhead_seconds >= max(0.7, 0.5 * (load.slot_seconds or 0.0))]
    return slow[0] if sum(load.share for load in slow) >= 0.5 else None


@dataclass(frozen=True, slots=True)
class Responsiveness:
    """How quickly workers get going on a job, which they cannot when their event loop is busy."""

    startup_seconds: float | None
    """The 90th percentile, from an execution's start to its first node's."""
    typical_startup_seconds: float | None
    claim_seconds: float | None
    """The 90th percentile, from taking a job to marking its row as running. It needs no payload."""

    @property
    def delay_seconds(self) -> float | None:
        """On a busy event loop, a start-up takes two to three times as long as a claim."""
        if self.startup_seconds is not None:
            return self.startup_seconds
        return None if self.claim_seconds is None else 2 * self.claim_seconds


def measure_responsiveness(view: View, backlogs: Sequence[Backlog]) -> Responsiveness:
    startups = [
        trace.startup_seconds
        for trace in view.traces_within(RECENT_SECONDS + 5)
        if trace.startup_seconds is not None and not trace.execution.resumed
    ]
    claims = {
        job.id: run.started_stamp - job.taken_stamp
        for backlog in backlogs
        for _, queue in backlog.last(RECENT_SECONDS)
        for job in queue.active_jobs
        if job.taken_stamp and (run := view.rows.get(job.execution_id or 0)) and run.started_stamp
    }
    enough = startups if len(startups) >= 3 else []
    return Responsiveness(
        quantile(enough, 0.9), quantile(enough, 0.5), quantile((s for s in claims.values() if s >= 0), 0.9)
    )

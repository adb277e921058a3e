"""What is usual in this deployment. It is stored with the history, so a new field needs a default."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from n8n_vitals.diagnosis.baselines.changes import FailureTest, SlownessTest, Timing
from n8n_vitals.diagnosis.baselines.curves import Curve
from n8n_vitals.diagnosis.baselines.error_runs import ErrorRuns
from n8n_vitals.diagnosis.baselines.items import Count, Flow
from n8n_vitals.diagnosis.baselines.passages import Passage
from n8n_vitals.diagnosis.baselines.queue_log import QueueLog
from n8n_vitals.diagnosis.baselines.table_sizes import TableLog
from n8n_vitals.diagnosis.readings.window import DEFAULT_INTERVAL_SECONDS
from n8n_vitals.diagnosis.stats import PRIOR_VARIANCE, Durations, log_seconds
from n8n_vitals.model.deployment import SeverityRule
from n8n_vitals.model.readings.executions import NodeKind, NodeTrace, Step

STARTS_KEPT = 30


OVERHEAD_SECONDS = 0.08
"""About how long a job holds its slot beyond its run, while n8n loads and saves it."""

SERVICE_ERROR_RATIO = 0.05
"""A workflow may reject much of its input by design. No service is meant to fail more calls than this."""

UNSEEN_RUNS = 3
"""After this many successes in a row without a row, or without a payload, none is expected."""


def node_key(node: NodeTrace | Step) -> str:
    """A node that is given another type starts a new baseline."""
    return f"{node.name}\n{node.type}"


def name_and_type(key: str) -> tuple[str, str]:
    name, _, node_type = key.rpartition("\n")
    return name, node_type


@dataclass(slots=True)
class NodeBaseline(Timing):
    kind: NodeKind | None = None
    host: str | None = None
    """The last one seen. Where a URL is an expression, only a failed call shows its host."""
    items: float = 1.0
    recent_items: float = 1.0
    runs: float = 0.0
    """How often it runs in one execution. 0: not known yet."""


@dataclass(slots=True)
class LatestRuns:
    starts_at: list[float] = field(default_factory=list)
    """Its latest sightings, oldest first. Runs within one reading count once."""

    def mark(self, at: float) -> None:
        self.starts_at = [*self.starts_at, at][-STARTS_KEPT:]


@dataclass(slots=True)
class Occupancy:
    """Slot time without rows or payloads: sightings among the active jobs, against finished runs."""

    sightings: float = 0.0
    job_seconds: float = 0.0
    finished: float = 0.0
    interval_seconds: float = DEFAULT_INTERVAL_SECONDS
    """Between the readings in which its runs finished. One sighting stands for this much time."""


@dataclass(slots=True)
class WorkflowBaseline:
    run: Timing = field(default_factory=Timing)
    nodes: dict[str, NodeBaseline] = field(default_factory=dict)
    trivial_nodes: int = 0
    """Most nodes compute for a moment and need no baseline. Each sets one bit here, by a hash of its key."""
    failures: FailureTest = field(default_factory=FailureTest)
    skips: FailureTest = field(default_factory=FailureTest)
    """Of its successes, for those that went on without the answers of a service."""
    quick_ends: FailureTest = field(default_factory=FailureTest)
    """Of its successes without data, for those that were too short for their call to have been served."""
    full_runs: Passage | None = None
    """The same where it has a filter or several calls. A run that took its full time counts as an item."""
    full_seconds: float = 0.0
    """A run that does the work takes at least this long."""
    longest_seconds: float = 0.0
    longest_lately_seconds: float = 0.0
    """Of its runs before the present rise in their time, and within it. The first halves in a week."""
    is_estimated: bool = False
    """The usual time of `run` comes from sightings alone."""
    occupancy: Occupancy = field(default_factory=Occupancy)
    extra_seconds: float = 0.0
    """What more items than usual, or longer pauses, have added to its last runs. That is no slowdown."""
    without_row: int = 0
    without_trace: int = 0
    without_data: int = 0
    """All three: its latest successes in a row. The last are known to have left nothing to read."""
    is_timed_late: bool = False
    """Its runs leave no row, but n8n's Insights tell their times."""
    untimed_since: float | None = None
    """When the first of the runs was counted whose times have yet to come."""
    queue: str | None = None
    """Where its jobs were last seen."""
    nested: bool = False
    """It last ran as a sub-workflow, in its parent's slot."""
    version: str | None = None
    active: bool = False
    edited_at: float | None = None
    steps: Annotated[tuple[Step, ...] | None, Field(exclude=True)] = None
    """Of that version. They are read again after a start."""
    on_probation: int = 0
    """For so many more runs, a slowdown is put down to the edit of a node, and becomes the usual."""
    large_payloads_running: int = 0
    """Readings in a row in which it stored a large payload."""
    payload_bytes: int = 0
    rhythm: LatestRuns = field(default_factory=LatestRuns)

    @property
    def has_rows(self) -> bool:
        return self.without_row < UNSEEN_RUNS

    @property
    def has_traces(self) -> bool:
        return bool(self.nodes) and max(self.without_trace, self.without_data) < UNSEEN_RUNS

    @property
    def usual(self) -> Durations:
        """Of whole runs. Where few were seen, an estimate from its sightings stands in."""
        seen = self.occupancy
        if self.run.usual.count >= (1 if self.has_rows else 4) or seen.finished < 3:
            return self.run.usual
        # Runs that were never sighted did take some time, so count one sighting more.
        one_more = seen.job_seconds / seen.sightings if seen.sightings else seen.interval_seconds
        seconds = (seen.job_seconds + one_more) / seen.finished
        return Durations(
            min(seen.finished, seen.sightings + 2), log_seconds(seconds), PRIOR_VARIANCE, seconds
        )

    @property
    def slot_seconds(self) -> float | None:
        """For how long a job holds a slot at its usual pace."""
        seen = self.occupancy
        if not (self.has_rows and self.run.usual.count) and seen.finished >= 3:
            return max(OVERHEAD_SECONDS, seen.job_seconds / seen.finished)
        usual = self.run.usual
        return usual.mean_seconds + self.extra_seconds + OVERHEAD_SECONDS if usual.count else None

    @property
    def spread(self) -> float:
        """The variance of its runs' time, as a part of the mean squared."""
        return math.expm1(min(1.5, self.usual.measured_variance))

    def progress(self, age_seconds: float) -> float:
        """The part of a usual job's time that one of this age has behind it, given what is likely left."""
        seconds, spread = self.slot_seconds, math.sqrt(min(1.5, self.usual.measured_variance))
        if not seconds or age_seconds <= 0:
            return 0.0
        # Durations are log-normal. A job that is very old is likely to take even longer than a new one.
        errors = min(3.0, math.log(age_seconds / seconds) / spread + spread / 2)
        age_seconds = seconds * math.exp(spread * (errors - spread / 2))
        whole = seconds * math.erfc((errors - spread) / math.sqrt(2)) / math.erfc(errors / math.sqrt(2))
        return max(0.0, seconds - (whole - age_seconds))

    @property
    def has_changed(self) -> bool:
        tests = (self.failures, self.skips, self.quick_ends, self.full_runs, self.run, *self.nodes.values())
        return any(test and test.confirmed for test in tests)

    def forget_run(self) -> None:
        self.run, self.occupancy, self.extra_seconds = Timing(), Occupancy(), 0.0
        self.longest_seconds = self.longest_lately_seconds = 0.0
        self.quick_ends, self.full_runs = FailureTest(), None

    def forget_durations(self) -> None:
        self.forget_run()
        self.nodes, self.trivial_nodes = {}, 0


@dataclass(slots=True)
class Service:
    """The calls of all workflows to one host, or through one type of node where no host is known."""

    failures: FailureTest = field(default_factory=lambda: FailureTest(highest_usual=SERVICE_ERROR_RATIO))
    slowness: SlownessTest = field(default_factory=SlownessTest)
    curve: Curve = field(default_factory=Curve)
    counted_at: float = 0.0


@dataclass(slots=True)
class Sighting:
    """A job as it was last seen in a slot."""

    workflow_id: str
    at: float
    age_seconds: float
    evidence: float = 0.0
    """What its age has already added to the tests of its services."""
    ended: bool = False


@dataclass(slots=True)
class Baselines:
    workflows: dict[str, WorkflowBaseline] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)
    failures: FailureTest = field(default_factory=FailureTest)
    """Of all the workflows that seldom fail, together."""
    changed: set[str] = field(default_factory=set)
    """The workflows with a confirmed change of their own."""
    flows: dict[str, Flow] = field(default_factory=dict)
    counts: dict[str, list[Count]] = field(default_factory=dict)
    error_runs: dict[str, ErrorRuns] = field(default_factory=dict)
    """All three by workflow id."""
    queues: dict[str, QueueLog] = field(default_factory=dict)
    running: dict[int, Sighting] = field(default_factory=dict)
    """By execution id."""
    startups: list[tuple[float, float]] = field(default_factory=list)
    """When the latest traces were read, and how long each run took to reach its first node."""
    startup: Timing = field(default_factory=Timing)
    disturbed_at: float = 0.0
    """When the workers or the database last held up every run, whatever it called."""
    listed_at: float = 0.0
    """When the workflows were last read. An edit that is seen next was made after that."""
    sizes: list[tuple[float, int]] = field(default_factory=list)
    """Bytes in the execution tables over the last days, oldest first."""
    tables: TableLog = field(default_factory=TableLog)
    severity_rules: dict[str, SeverityRule] = field(default_factory=dict)
    """By workflow id. They are stored because names and tags are not known right after a start."""

    def of(self, workflow_id: str | None) -> WorkflowBaseline:
        """An empty baseline, not to be changed, for a workflow that has none."""
        return self.workflows.get(workflow_id or "", _EMPTY)

    def entry(self, workflow_id: str) -> WorkflowBaseline:
        if workflow_id not in self.workflows:
            self.workflows[workflow_id] = WorkflowBaseline()
        return self.workflows[workflow_id]

    def service(self, name: str) -> Service:
        if name not in self.services:
            self.services[name] = Service()
        return self.services[name]


_EMPTY = WorkflowBaseline()

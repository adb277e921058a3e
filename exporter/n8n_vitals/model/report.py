"""The verdict of one tick, and the figures behind it. Reports are stored in history as they were issued."""

from dataclasses import dataclass, field
from typing import Literal

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.table_growth import DataTableRoom, TableGrowth
from n8n_vitals.model.triggers import TriggerSummary

Status = Literal["critical", "warning", "unknown", "ok"]
Severity = Literal["critical", "warning", "info"]
Confidence = Literal["high", "medium", "low"]
Bottleneck = Literal["none", "self", "downstream", "database", "no_consumer", "unknown"]
Unit = Literal["count", "seconds", "ratio", "bytes", "per_second", "bytes_per_day"]

SEVERITY_LEVELS: dict[Severity, int] = {"info": 1, "warning": 2, "critical": 3}
OUTAGE_KEYS = {"main": "main_down", "worker": "no_workers"}
"""By role: the finding that says that no such process is at work."""


@dataclass(frozen=True, slots=True)
class Evidence:
    text: str
    name: str
    value: float | None = None
    unit: Unit = "count"


@dataclass(frozen=True, slots=True)
class Consequence:
    """A finding that is listed under the one that explains it."""

    id: str
    key: str
    summary: str
    severity: Severity = "warning"


@dataclass(frozen=True, slots=True)
class Harm:
    workflow_id: str
    """Empty for n8n as a whole, or a workflow that is not known."""
    severity: Severity = "warning"


@dataclass(frozen=True, slots=True)
class Finding:
    id: str
    summary: str
    severity: Severity = "warning"
    confidence: Confidence = "high"
    key: str = ""
    """The id, or `id:subject`. It stays the same for as long as the finding lasts."""
    since: float = 0.0
    bottleneck: Bottleneck | None = None
    """Set on the one finding that explains the report's bottleneck."""
    subject: dict[str, str] = field(default_factory=dict)
    """Any of workflow_id, workflow, node, host, model, user, application_name, client_address, queue,
    table, data_table, type, setting."""
    evidence: tuple[Evidence, ...] = ()
    do: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    """SQL, settings or shell commands that `do` refers to, ready to paste. We never run them."""
    confirm: tuple[str, ...] = ()
    """What would raise the confidence, or the check that separates two possible causes."""
    execution_ids: tuple[int, ...] = ()
    harms: tuple[Harm, ...] = ()
    """The workflows that it or its consequences harm. Empty if it concerns only n8n as a whole."""
    muted: str | None = None
    """Why it counts for neither the status nor alerts: a mute's reason, or an expected backlog."""
    reason: str | None = None
    """Which case of its id this is, from a fixed list for each id."""
    recovering: bool = False
    """Its cause has ended, and its backlog has not drained yet."""
    consequences: tuple[Consequence, ...] = ()
    """The worst first."""
    outage: bool = False
    """It is one more way in which main, or the workers, are not at work. They are all one incident."""

    @property
    def incident_key(self) -> str:
        if self.outage:
            return OUTAGE_KEYS[self.subject.get("role", "main")]
        return self.key or self.id


@dataclass(frozen=True, slots=True)
class CollectorState:
    source: str
    up: bool
    duration_seconds: float | None = None
    last_success_at: float | None = None
    error: str | None = None
    gaps: tuple[Gap, ...] = ()


@dataclass(frozen=True, slots=True)
class SourceState:
    up: bool
    duration_seconds: float | None = None
    last_success_at: float | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Flow:
    """One queue over its last half minute or its last few jobs. In regular mode, it is named `regular`."""

    queue: str
    waiting: int
    active: int
    concurrency: Figure
    oldest_wait_seconds: float | None = None
    workers: int | None = None
    slots: int | None = None
    arrivals_per_second: float | None = None
    departures_per_second: float | None = None
    slot_seconds: float | None = None
    """Mean time that a job holds a slot: active jobs ÷ departures."""
    utilisation: float | None = None
    drain_seconds: float | None = None
    """None when nothing waits or the backlog is not shrinking."""
    wait_limit_seconds: float | None = None
    """The limit that applies to the oldest waiting job."""
    wait_limit_ratio: float | None = None
    """The highest wait ÷ its workflow's limit, leaving out jobs in an expected-backlog window."""
    backlog_expected: bool = False
    """The backlog falls in an expected-backlog window, or `backlog_growing` is muted."""


TermKind = Literal["arrivals", "service", "compute", "database", "slots_lost", "unassigned"]


@dataclass(frozen=True, slots=True)
class SlotTerm:
    kind: TermKind
    slots: float
    service: str | None = None


@dataclass(frozen=True, slots=True)
class SlotAccount:
    """The slots that one queue's load needs, and why that differs from what is usual."""

    queue: str
    usual_slots: float
    needed_slots: float
    """Σ over workflows of arrival rate × time in a slot."""
    terms: tuple[SlotTerm, ...] = ()
    """Largest first. Without `slots_lost`, they add up to `needed_slots` − `usual_slots`."""
    text: str = ""
    """The terms as a sentence."""


@dataclass(frozen=True, slots=True)
class Scale:
    queue: str
    desired_workers: int
    current_workers: int
    reason: str
    trial: bool = False
    """The step up is not known to help. It is small, and is withdrawn if it buys nothing."""


Answer = Literal["yes", "no", "unknown"]


@dataclass(frozen=True, slots=True)
class Lever:
    """Whether more slots would finish more of one queue's runs."""

    queue: str
    answer: Answer
    text: str
    """The evidence, as a sentence."""
    knee_slots: float | None = None
    knee_per_second: float | None = None
    """Both: beyond this many slots in use, runs have been seen to finish no faster than this."""


@dataclass(frozen=True, slots=True)
class ServiceLimit:
    """The knee of a service's curve. With more calls at once, each takes longer and no more finish."""

    service: str
    """A host, or where none is known, a node's type or `workflow_id/node`."""
    calls_at_once: float
    calls_per_second: float
    measured_at: float


ExperimentKind = Literal["workers", "concurrency", "pool", "workflow"]
Outcome = Literal["pending", "helped", "partly", "nothing", "worse"]


@dataclass(frozen=True, slots=True)
class Experiment:
    """A change that someone made during a backlog, and what it did to the runs that finish."""

    queue: str
    kind: ExperimentKind
    at: float
    change: str
    """Without the time or a full stop, such as `Workers went from 2 to 4`."""
    outcome: Outcome
    result: str
    """One sentence, such as `Runs still finish at 3.0/s, so go back to 2.`"""
    before_per_second: float
    after_per_second: float | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """The sum over roles of processes × pool size, + others + headroom, against the tightest limit."""

    processes: dict[str, int]
    pool_sizes: dict[str, Figure]
    """Both by role: `main`, `webhook`, `worker`."""
    others: int
    headroom: int
    needed: int
    limit: int
    scope: str
    workers_that_fit: int | None
    """None behind a pooler, where more workers take no more server connections."""
    pooler_size: int | None = None
    """Behind a pooler, its server pool counts in place of n8n's pools."""
    beyond_pools: int = 0
    """What n8n's login holds now on top of those pools, as Postgres nodes do. It is part of `needed`."""


@dataclass(frozen=True, slots=True)
class Pool:
    """The connections of one n8n client: one process, or several that share an address."""

    client_address: str
    application_name: str
    sessions: int
    size: Figure | None
    """None when several processes seem to share the address."""
    busy_ratio: float | None = None
    """Share of recent looks in which no connection had been idle for more than a round trip."""
    exhausted: bool = False


@dataclass(frozen=True, slots=True)
class Headroom:
    limit: str
    """`slots`, `connections`, `redis_memory`, `disk` or `host:<name>`."""
    used_ratio: float
    text: str


@dataclass(frozen=True, slots=True)
class NodeLoad:
    name: str
    kind: str
    host: str | None
    mean_seconds: float
    baseline_seconds: float | None
    calls_per_run: float = 1.0


@dataclass(frozen=True, slots=True)
class WorkflowLoad:
    """One of the workflows that hold the most slot time now."""

    workflow_id: str
    name: str
    slot_share: float
    """Its part of all slot time, from sightings of active jobs."""
    mean_active: float
    per_second: float
    run_seconds: float | None = None
    baseline_seconds: float | None = None
    nodes: tuple[NodeLoad, ...] = ()


@dataclass(frozen=True, slots=True)
class Growth:
    bytes_per_day: float
    measured: bool
    """From sizes hours apart; otherwise estimated from the last day's executions."""
    plateau_bytes: float | None = None
    """Where retention should level it off."""
    seconds_until_full: float | None = None
    levels_off: bool | None = None
    """Pruning works, and stops the growth at the plateau before the disk is full. None in older reports."""


@dataclass(frozen=True, slots=True)
class Report:
    status: Status
    bottleneck: Bottleneck
    sampled_at: float
    summary: str = ""
    """One sentence: the leading finding, why the status is unknown, or that all is well."""
    sources: dict[str, SourceState] = field(default_factory=dict)
    collectors: dict[str, CollectorState] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    unjudged: dict[str, str] = field(default_factory=dict)
    """Finding ids that could not be judged, with the reason."""
    n8n_version: str | None = None
    """Such as `2.40.7`, or `1.x` when only the schema tells."""
    flows: tuple[Flow, ...] = ()
    scales: tuple[Scale, ...] = ()
    """Only for queues whose desired worker count is known."""
    budget: Budget | None = None
    pools: tuple[Pool, ...] = ()
    headroom: tuple[Headroom, ...] = ()
    """The limit that comes first is first."""
    workflows: tuple[WorkflowLoad, ...] = ()
    growth: Growth | None = None
    table_growth: tuple[TableGrowth, ...] = ()
    """Of the tables that pruning leaves alone, where it is known."""
    data_table_room: DataTableRoom | None = None
    pruning_lag_seconds: float | None = None
    restarts: dict[str, int] = field(default_factory=dict)
    """By role: the processes that have come back after a stop since the previous report."""
    slot_accounts: tuple[SlotAccount, ...] = ()
    recovered_at: dict[str, float] = field(default_factory=dict)
    """By key, for the findings that closed in this tick: when their trouble is estimated to have ended."""
    levers: tuple[Lever, ...] = ()
    """For the queues that are short of slots, or soon will be."""
    service_limits: tuple[ServiceLimit, ...] = ()
    """They are remembered after the incident in which they were measured."""
    experiments: tuple[Experiment, ...] = ()
    """Of the present backlog, or of one that has just drained. The oldest is first."""
    in_doubt: bool = False
    """Without its findings, the status would be `unknown`."""
    triggers: TriggerSummary | None = None
    """None while no workflow is known."""

    @property
    def lead(self) -> Finding | None:
        """The finding that gives the status its severity and its summary: the first of the worst."""
        loud = (finding for finding in self.findings if finding.muted is None and finding.severity != "info")
        return max(loud, key=lambda finding: SEVERITY_LEVELS[finding.severity], default=None)

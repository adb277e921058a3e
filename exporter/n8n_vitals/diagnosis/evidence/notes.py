"""What the evidence carries from one tick to the next. It is stored, so a new field needs a default."""

from dataclasses import dataclass, field

from n8n_vitals.model.report import ExperimentKind, ServiceLimit


@dataclass(frozen=True, slots=True)
class Throughput:
    """Of one stretch with the same fleet."""

    per_second: float
    """Runs that finished without failing."""
    slots: float
    """In use, on average."""
    chance: float
    """The standard error of `per_second`, as a part of it."""
    runs: int
    usual_seconds: float | None = None
    failed_ratio: float = 0.0
    arrivals_per_second: float = 0.0


@dataclass(slots=True)
class Intervention:
    """A change of the workers, their concurrency, the pool or a workflow."""

    queue: str
    kind: ExperimentKind
    at: float
    before: Throughput
    backlogged: bool
    old: int = 0
    new: int = 0
    workflow_id: str | None = None
    settled_at: float = 0.0
    """From when the runs that finish show its effect."""
    after: Throughput | None = None
    ended: bool = False
    """Another change followed, or the backlog drained, so `after` is final."""
    drained: bool = False
    has_helped: bool = False
    """It was seen to help. Only a clear shortfall takes that back, and chance does not."""


@dataclass(frozen=True, slots=True)
class Circle:
    nodes: dict[str, str | None]
    """By workflow: the node that starts the next, where that is known."""
    growth: float
    """How many runs each run leads to after one round."""
    errors: float
    """By how many standard errors its weakest link is beyond chance."""
    is_counted: bool = False
    """The calls themselves showed it, and not their times."""


@dataclass(slots=True)
class Notes:
    answered: set[str] = field(default_factory=set)
    """Sources that have ever answered: their silence is an outage, not a mistake in the set-up."""
    concurrency: dict[str, int] = field(default_factory=dict)
    """By queue, as last seen on a full worker."""
    blocked: tuple[float, float] | None = None
    """When a node began to hold up the workers, and when that was last seen."""
    slow: set[str] = field(default_factory=set)
    """The services that were found slow. A close call goes the same way again."""
    limits: dict[str, ServiceLimit] = field(default_factory=dict)
    circles: dict[str, Circle] = field(default_factory=dict)
    """By queue."""
    settings: dict[str, dict[ExperimentKind, int]] = field(default_factory=dict)
    """By queue: the values that a change is noticed by."""
    interventions: list[Intervention] = field(default_factory=list)
    """Oldest first."""

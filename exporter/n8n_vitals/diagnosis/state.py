"""What one tick hands to the next. It is stored with the history, so a new field needs a default."""

from dataclasses import dataclass, field

from n8n_vitals.model.report import Bottleneck, Finding


@dataclass(frozen=True, slots=True)
class Detection:
    """What a check sees in one tick. It becomes a finding once it has lasted for `confirm_seconds`."""

    finding: Finding
    """Its `since` is set where the check can estimate the onset."""
    lever: Bottleneck | None = None
    """Set when it explains the backlog's slot time or the refused work."""
    weight: float = 0.0
    """Orders detections of one id: the larger explains more."""
    confirm_seconds: float = 0.0
    linger_seconds: float = 15.0
    """How long it stays open after the check last saw it."""
    last_bad_at: float | None = None
    """Where a finding waits for good runs before it closes: when its trouble was last seen."""
    explains: tuple[str, ...] | None = None
    """Where this case has fewer consequences than others of its id."""


@dataclass(frozen=True, slots=True)
class Track:
    detection: Detection
    first_seen_at: float
    last_seen_at: float
    open: bool = False
    calmer_since: float | None = None
    """When the check began to report less than the severity, or the lever, that is still shown."""
    recovering_since: float | None = None
    """When the check stopped seeing it, if the backlog that it caused is still there."""
    explained: tuple[str, float] | None = None
    """The key of the cause whose consequence it last was, and when."""

    @property
    def since(self) -> float:
        return self.detection.finding.since or self.first_seen_at

    @property
    def ended_at(self) -> float:
        """If it closes now."""
        return max(self.since, self.detection.last_bad_at or self.last_seen_at)


@dataclass(frozen=True, slots=True)
class Aim:
    """The scaling signal of one queue."""

    workers: int
    lower_since: float | None = None
    holding: bool = False


@dataclass(frozen=True, slots=True)
class State:
    tracks: dict[str, Track] = field(default_factory=dict)
    """By finding key."""
    answered: tuple[str, ...] = ()
    """Sources that have ever answered: their silence is an outage, not a mistake in the set-up."""
    concurrency: dict[str, int] = field(default_factory=dict)
    """By queue, as last seen on a full worker."""
    usual_workers: dict[str, int] = field(default_factory=dict)
    """By queue: the worker count before the present backlog."""
    aims: dict[str, Aim] = field(default_factory=dict)
    blocked: tuple[float, float] | None = None
    """When a node began to hold up the workers, and when that was last seen."""

"""What one tick hands to the next. It is stored with the history, so a new field needs a default."""

from dataclasses import dataclass, field

from n8n_vitals.model.report import Bottleneck, Finding


@dataclass(frozen=True, slots=True)
class Detection:
    """What a rule sees in one tick. It becomes a finding once it has lasted for `confirm_seconds`."""

    finding: Finding
    lever: Bottleneck | None = None
    """Set when it explains the backlog's slot time or the refused work."""
    weight: float = 0.0
    """Orders suspicions of one id: the larger explains more."""
    confirm_seconds: float = 0.0
    linger_seconds: float = 15.0
    """How long it stays open after the rule last saw it."""


@dataclass(frozen=True, slots=True)
class Track:
    suspicion: Detection
    first_seen_at: float
    last_seen_at: float
    open: bool = False
    calmer_since: float | None = None
    """When the rule began to report less than the severity, or the lever, that is still shown."""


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
    """By queue: the worker count in the minutes before the present backlog."""
    aims: dict[str, Aim] = field(default_factory=dict)

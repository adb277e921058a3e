"""A deployment, what happens to it, and what the diagnosis should say."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulation.system import MONDAY, System

NOON = MONDAY + 2.5 * 86_400
DEFAULT_INTERVAL_SECONDS = 5.0


@dataclass(frozen=True)
class Incident:
    kind: str
    story: str
    seconds: float
    begin: Callable
    """Takes the model, and returns what ends the fault."""
    harm: str
    """A key of `playing.HARMS`."""
    findings: tuple[str, ...]
    """Any one of these is the right leading cause."""
    bottlenecks: tuple[str, ...] = ()
    """Empty: the finding implies none."""
    host: str | None = None
    victims: frozenset[str] = frozenset()
    """The ids of the workflows that it strikes. Empty: a finding may name any."""
    reason: str | None = None
    tolerated: tuple[str, ...] = ()
    """Also true, so not wrong on the way to the right cause."""
    never: tuple[str, ...] = ()
    """The opposite levers: `add_workers`, `raise_pool`, `blame_downstream`, `lower_concurrency`."""
    more_per_second: float = 0.0
    """The traffic that it adds."""
    speed_target: str | None = None
    """A key of `judging.BAD_RUNS_ALLOWED`."""


@dataclass(frozen=True)
class Case:
    name: str
    system: System
    incident: Incident | None = None
    onset: float = NOON
    """With no incident: when the judged time begins."""
    seed: int = 0
    interval_seconds: float = DEFAULT_INTERVAL_SECONDS
    warm_up_seconds: float = 60.0
    earlier_seconds: float = 0.0
    """For how long n8n-vitals had been watching before a restart at the beginning of the warm-up."""
    after_seconds: float = 0.0
    """Played after the fault has ended, or all the judged time if there is none."""
    edits: tuple = field(default=(), repr=False)
    """Pairs of a time and a workflow's new version."""
    arrivals: tuple = field(default=(), repr=False)
    """Pairs of a time and a workflow's id, played in place of random traffic."""
    sampled_at: tuple = field(default=(), repr=False)
    """Given times, in place of the interval."""

    @property
    def kind(self):
        return self.incident.kind if self.incident else self.name

    @property
    def end(self):
        """Of the fault."""
        return self.onset + (self.incident.seconds if self.incident else 0.0)

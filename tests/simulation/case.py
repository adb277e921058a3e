"""A deployment, what happens to it, and what the diagnosis should say."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulation.system import MONDAY, System

NOON = MONDAY + 2.5 * 86_400
DEFAULT_INTERVAL_SECONDS = 5.0


@dataclass(frozen=True)
class Cause:
    """A right answer."""

    findings: tuple[str, ...]
    """Any one of these may lead."""
    bottlenecks: tuple[str, ...] = ()
    """Empty: the finding implies none."""
    host: str | None = None
    victims: frozenset[str] = frozenset()
    """The ids of the workflows that it strikes. Empty: a finding may name any."""
    workflow_will_do: bool = False
    """No payload shows the host, so the finding may name a workflow in its place."""
    reasons: tuple[str | None, ...] = ()
    """Empty: any."""
    never: tuple[str, ...] = ()
    """The opposite levers: keys of `levers.pulled`."""
    holds: Callable = lambda round_: True
    """Whether the model shows it to be the leading cause in that round."""


@dataclass(frozen=True)
class Incident:
    kind: str
    story: str
    seconds: float
    begin: Callable
    """Takes the model, and returns what ends the fault."""
    harm: str
    """A key of `harms.HARMS`."""
    causes: tuple[Cause, ...]
    """In every round, at least one of them holds."""
    second: Cause | None = None
    """Another fault at the same time. It is never wrong to name it."""
    tolerated: tuple[str, ...] = ()
    """Also true, so not wrong on the way to the right cause."""
    more_per_second: float = 0.0
    """The traffic that it adds."""
    speed_target: str | None = None
    """A key of `judging.BAD_RUNS_ALLOWED`."""
    fixed_fleet_seconds: float = 0.0
    """For this long from the onset, no new worker can start."""


@dataclass(frozen=True)
class Act:
    """What a person does during the incident."""

    kind: str
    story: str
    after_seconds: float
    do: Callable
    """Takes the model."""


@dataclass(frozen=True)
class Loop:
    """From the onset on, the fleet follows the diagnosis."""

    startup_seconds: float = 45.0
    poll_seconds: float = 15.0
    by_hand: bool = False
    """A person does what the findings say. Otherwise an autoscaler obeys the signal."""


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
    act: Act | None = None
    loop: Loop | None = None
    one_stream: bool = False
    """Arrivals draw from the model's own random stream. The cases that tests pin were found that way."""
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

    @property
    def fleet_changes(self):
        """More workers may then end the harm before the fault ends."""
        return self.loop is not None or (self.act is not None and self.act.kind == "more-workers")

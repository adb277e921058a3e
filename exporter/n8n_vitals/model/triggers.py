"""The ways in which work gets into a workflow, and what is known of each."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.schedules import Schedule

TriggerKind = Literal["poller", "listener", "webhook", "form", "chat", "schedule"]
CALLED_KINDS: frozenset[TriggerKind] = frozenset({"webhook", "form", "chat"})
"""A caller starts these."""

Health = Literal[
    "failing",  # work cannot get in, or gets in twice
    "silent",  # it has not fired when it should have, and the cause is not known
    "unjudged",  # if it had stopped, nothing would show it
    "working",
]
"""The worst first."""


@dataclass(frozen=True, slots=True)
class Trigger:
    """A node of a published workflow that starts production runs. A webhook's path is left out: it is
    often its only secret."""

    node: str
    type: str = ""
    kind: TriggerKind = "listener"
    host: str | None = None
    credential: str | None = None
    """The name of the credential that it uses."""
    schedules: tuple[Schedule, ...] = ()
    """When a schedule fires, or a poller polls. Empty if its rules cannot be read."""

    @property
    def is_unread_schedule(self) -> bool:
        """Its rules cannot be read, so only its own rhythm says when it is due."""
        return self.kind == "schedule" and not self.schedules

    @property
    def mode(self) -> str:
        """Of the executions that it starts."""
        return "webhook" if self.kind in CALLED_KINDS else "trigger"


@dataclass(frozen=True, slots=True)
class TriggerState:
    workflow_id: str
    workflow: str
    node: str
    type: str
    kind: TriggerKind
    state: Health
    basis: str
    """One sentence: how we know, or why it cannot be judged. It holds no age, so it stays true."""
    reason: str | None = None
    """If it is failing or silent: a reason of `trigger_failing` or of `workflow_silent`."""
    since: float | None = None
    """When that began, if known."""
    last_fired_at: float | None = None
    """None: never, or not known."""
    next_due_at: float | None = None
    """A schedule's next firing, or a poller's next poll."""


@dataclass(frozen=True, slots=True)
class TriggerCount:
    kind: TriggerKind
    state: Health
    count: int


@dataclass(frozen=True, slots=True)
class TriggerSummary:
    """The part of the triggers' states that each report holds, and so the history too."""

    counts: tuple[TriggerCount, ...] = ()
    broken: tuple[TriggerState, ...] = ()
    """The first few that are failing or silent."""
    unread_workflows: int = 0
    """Published workflows whose definitions have not been read, so that their triggers are not counted."""

"""What receivers are told, and what they are still to be told."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.history import Incident

Ending = Literal["resolved", "lost", "replaced"]
"""`replaced`: a pager's warning gave way to a critical alert."""


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    body: str
    type: str
    """Apprise's: `warning`, `failure`, `success` or `info`."""


@dataclass(frozen=True, slots=True)
class Notice:
    """What one receiver must learn of one incident or report. It is stored, so a new field needs a default.

    An incident's messages are worded from it when they are sent, so none says what is no longer true.
    """

    receiver: str
    """A digest of its URL, which is never stored."""
    kind: str
    """Its service and tags. A new URL of the same kind takes over from one that has gone."""
    key: str
    """The name of the alert at a pager. With `receiver`, it is unique."""
    about: Incident | Message
    level: int = 0
    told_level: int = 0
    """Both of SEVERITY_LEVELS: what the receiver should have heard, and what it has accepted."""
    escalated: bool = False
    """It follows a warning that the receiver was given."""
    ending: Ending | None = None
    finished: bool = False
    """Nothing is left to send. It stays for a while, so that no later process sends it again."""

    @property
    def incident(self) -> Incident | None:
        return self.about if isinstance(self.about, Incident) else None

    @property
    def is_open(self) -> bool:
        return self.incident is not None and self.ending is None

    @property
    def is_untold(self) -> bool:
        return self.told_level < self.level

    @property
    def is_due(self) -> bool:
        return not self.finished and (self.is_untold or not self.is_open)

"""A silence: a mute that someone sets while n8n-vitals runs. It always has a reason and an end."""

from dataclasses import dataclass
from typing import Protocol

from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.report import Finding


@dataclass(frozen=True, slots=True)
class Silence:
    id: str
    finding: str
    subject: str | None
    """A finding's key, or any one value of its subject. None is every finding with that id."""
    reason: str
    created_at: float
    until: float

    @property
    def mute(self) -> Mute:
        return Mute(self.finding, self.subject, self.reason, self.until, self.created_at)

    def covers(self, finding: Finding) -> bool:
        return self.finding == finding.id and self.subject in (None, finding.key, *finding.subject.values())


class Silences(Protocol):
    """Safe to use from any thread. A change that cannot be stored raises OSError, and is not made."""

    def active(self, now: float) -> tuple[Silence, ...]:
        """The one that ends first is first."""

    def add(self, silence: Silence) -> None:
        """It replaces one with the same finding and subject."""

    def end(self, silence_id: str) -> None: ...

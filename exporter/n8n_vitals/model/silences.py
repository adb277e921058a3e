"""A silence: a mute that someone sets while n8n-vitals runs. It always has a reason and an end."""

import math
from collections.abc import Iterable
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
        return mute_for(finding, [self.mute], -math.inf) is not None


def mute_for(finding: Finding, mutes: Iterable[Mute], at: float) -> Mute | None:
    """The first of those that are in force and name the finding."""
    subjects = {None, finding.key, *finding.subject.values()}
    if any(evidence.name == "other_workflows" for evidence in finding.evidence):
        # Its subject names only one of its workflows, and that one's mute must not hide the others.
        subjects -= {finding.subject.get(name, "") for name in ("workflow", "workflow_id", "node")}
    in_force = (mute for mute in mutes if mute.until is None or at < mute.until)
    return next((mute for mute in in_force if mute.finding == finding.id and mute.subject in subjects), None)


def silenced_summary(finding: Finding) -> str:
    """The summary of a report in which only muted trouble is left."""
    return f"Silenced: {finding.summary}"


class Silences(Protocol):
    """Safe to use from any thread. A change that cannot be stored raises OSError, and is not made."""

    def active(self, now: float) -> tuple[Silence, ...]:
        """The one that ends first is first."""

    def add(self, silence: Silence) -> None:
        """It replaces one with the same finding and subject."""

    def end(self, silence_id: str) -> None: ...

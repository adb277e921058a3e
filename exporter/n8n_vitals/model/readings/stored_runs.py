"""Readings of runs that are already over: those that ended while nobody watched, and failed ones' causes."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.readings.executions import Execution, Trace


@dataclass(frozen=True, slots=True)
class StoredStretch:
    """Every run that n8n has stored and that stopped between two times."""

    since_at: float
    until_at: float
    runs: tuple[Execution, ...] = ()
    stored_bytes: tuple[int, ...] = ()
    """One for each of `runs`."""
    shift_seconds: float = 0.0
    """Added to a stamp, it gives the time on our own clock."""


@dataclass(frozen=True, slots=True)
class StoredRunsReading:
    stretch: StoredStretch | None = None
    failures: tuple[Trace, ...] = ()
    """Chosen because they failed, so they say nothing about ratios."""
    catching_up: bool = False
    """There are more stored runs to count, or more causes to read."""
    kind: Literal["stored_runs"] = "stored_runs"

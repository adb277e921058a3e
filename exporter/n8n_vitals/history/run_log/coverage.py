"""The times for which runs have been counted, so that none is counted twice and gaps can be filled."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from n8n_vitals.model.run_log import Interval

MAX_INTERVALS = 500


@dataclass(slots=True)
class Coverage:
    counted: tuple[Interval, ...] = ()
    """In order, and without overlap."""
    totalled: tuple[Interval, ...] = ()
    """For which a release without a run log kept totals. Only their failures are missing."""
    catching_up: bool = False
    watched_stamp: float = 0.0
    """Up to when runs were watched, by n8n's clock."""

    def add(self, since: float, until: float) -> None:
        merged: list[Interval] = []
        for start, end in sorted((*self.counted, (since, until))):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        self.counted = tuple(merged[-MAX_INTERVALS:])

    def expire(self, oldest: float) -> None:
        self.counted = tuple((max(start, oldest), end) for start, end in self.counted if end > oldest)


COVERAGE = TypeAdapter(Coverage)

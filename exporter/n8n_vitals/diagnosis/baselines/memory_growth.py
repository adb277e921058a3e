"""How the memory of each process with a URL develops, over a minute and up to a day and a half.

Garbage collection makes memory rise and fall all the time. What a process really holds is the floor of that
sawtooth, so only the lowest value of each period is kept.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.connections import ProbesReading

PERIODS_SECONDS = (10, 60, 600, 3600, 6 * 3600)
PERIODS_KEPT = 6
START_UP_SECONDS = 60.0
"""A process that has just started grows while it loads its code."""
FORGOTTEN_SECONDS = 600.0


@dataclass(frozen=True, slots=True)
class Growth:
    bytes_per_second: float
    from_bytes: int
    seconds: float
    """For how long it has been measured."""


@dataclass(slots=True)
class Floors:
    by_period: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    """By the length of a period: the number and the lowest value of the latest ones, the last unfinished."""

    def add(self, at: float, size: int) -> None:
        for seconds in PERIODS_SECONDS:
            floors, number = self.by_period.setdefault(seconds, []), int(at // seconds)
            if floors and floors[-1][0] == number:
                floors[-1] = (number, min(floors[-1][1], size))
            else:
                floors[:] = [*floors[-PERIODS_KEPT:], (number, size)]

    @property
    def held_bytes(self) -> int | None:
        """The lowest value of the last minute or so."""
        floors = self.by_period.get(PERIODS_SECONDS[0], [])
        return min(size for _, size in floors) if len(floors) > PERIODS_KEPT else None

    @property
    def lowest_bytes(self) -> int:
        """Of the last hour or so."""
        return min(size for _, size in self.by_period[PERIODS_SECONDS[2]])

    def growths(self) -> list[Growth]:
        """For each length of period at which the floor rose every time, and is not levelling off."""
        found = []
        for seconds, kept in self.by_period.items():
            floors = kept[:-1]
            steps = [after[1] - before[1] for before, after in pairwise(floors)]
            if len(floors) == PERIODS_KEPT and min(steps) > 0 and 2 * sum(steps[-2:]) >= sum(steps[:2]):
                span = (floors[-1][0] - floors[0][0]) * seconds
                found.append(Growth(sum(steps) / span, floors[0][1], span))
        return found


@dataclass(slots=True)
class ProcessMemory:
    started_stamp: float | None = None
    seen_at: float = 0.0
    heap: Floors = field(default_factory=Floors)
    resident: Floors = field(default_factory=Floors)


@dataclass(slots=True)
class MemoryLog:
    processes: dict[str, ProcessMemory] = field(default_factory=dict)
    """By address."""

    def observe(self, sample: Sample) -> None:
        if not isinstance(sample.reading, ProbesReading):
            return
        at = sample.at
        for probe in sample.reading.probes:
            if probe.heap_bytes is None or abs(at - (probe.started_stamp or 0)) < START_UP_SECONDS:
                continue
            process = self.processes.get(probe.address)
            if process is None or process.started_stamp != probe.started_stamp:
                process = self.processes[probe.address] = ProcessMemory(probe.started_stamp)
            process.seen_at = at
            process.heap.add(at, probe.heap_bytes)
            if probe.resident_bytes is not None:
                process.resident.add(at, probe.resident_bytes)
        self.processes = {a: p for a, p in self.processes.items() if at - p.seen_at < FORGOTTEN_SECONDS}

"""Keeps what was learned by a clock that was ahead from blinding the diagnosis once it is put right."""

from dataclasses import replace

from n8n_vitals.diagnosis.baselines.processes import ProcessLogs
from n8n_vitals.diagnosis.evidence.notes import Notes
from n8n_vitals.diagnosis.memory import Memory, dump, load
from n8n_vitals.diagnosis.readings.window import SPAN_SECONDS, Window

LEAP_SECONDS = 86400.0
"""After a longer gap, baselines begin to expire. They are set aside first, for as long again."""


class ClockSteps:
    def __init__(self, memory: Memory) -> None:
        self._last_at = memory.baselines.listed_at
        self._before_leap: tuple[float, str] | None = None
        """When the gap ended, and the memory from before it."""

    def follow(self, now: float, memory: Memory, window: Window) -> Memory:
        """The memory to go on with. Call it before anything is learned at this time."""
        last_at, self._last_at = self._last_at, now
        if self._before_leap and last_at - self._before_leap[0] > LEAP_SECONDS:
            self._before_leap = None
        if last_at and now - last_at > LEAP_SECONDS and not self._before_leap:
            self._before_leap = now, dump(memory)
        if last_at - now <= SPAN_SECONDS:
            return memory

        learned = memory
        if self._before_leap and now < self._before_leap[0]:
            learned, self._before_leap = load(self._before_leap[1]), None
        for baseline in learned.baselines.workflows.values():
            baseline.rhythm.starts_at = [at for at in baseline.rhythm.starts_at if at <= now]
        learned.processes.rhythms.set_back(now)
        learned.baselines.disturbed_at = min(learned.baselines.disturbed_at, now)
        memory.processes.schedules.set_back(now)
        window.started_at = None
        for key, track in memory.state.tracks.items():
            finding = replace(track.finding, since=min(track.finding.since, now))
            memory.state.tracks[key] = replace(track, detection=replace(track.detection, finding=finding))
        processes = ProcessLogs(schedules=memory.processes.schedules, rhythms=learned.processes.rhythms)
        return replace(
            memory, baselines=learned.baselines, runaways=learned.runaways, processes=processes, notes=Notes()
        )

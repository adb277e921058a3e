"""The running overview. Each deployment has its own thread, so one that hangs delays no other."""

import threading
import time
from collections.abc import Callable

from n8n_vitals.diagnosis.bugs import log_bug
from n8n_vitals.model.snapshot import ReceiverHealth
from n8n_vitals.outputs.notifications.heartbeat import Heartbeat
from n8n_vitals.overview.alarm import Alarm
from n8n_vitals.overview.rows import Row
from n8n_vitals.overview.watch import Watch
from n8n_vitals.settings.overview import Overview

STAGGER_SECONDS = 0.01


class Fleet:
    def __init__(self, settings: Overview, clock: Callable[[], float] = time.monotonic) -> None:
        self.name, self.interval_seconds = settings.name, settings.interval_seconds
        self.watches = {
            it.name.casefold(): Watch(it, settings.interval_seconds, clock) for it in settings.deployments
        }
        self.alarm = Alarm(settings, clock)
        self._heartbeat = Heartbeat(settings.heartbeat_url) if settings.heartbeat_url else None
        self._stopping = threading.Event()

    def rows(self) -> list[Row]:
        """The worst first."""
        return sorted((watch.row() for watch in self.watches.values()), key=lambda row: row.rank)

    def receivers(self) -> tuple[ReceiverHealth, ...]:
        return (*self.alarm.health(), *([self._heartbeat.health] if self._heartbeat else []))

    def start(self) -> None:
        self.alarm.start()
        for place, watch in enumerate(self.watches.values()):
            self._repeat(watch.poll, self.interval_seconds, place * STAGGER_SECONDS)
        self._repeat(self._tick, min(self.interval_seconds, 5), 0)

    def stop(self) -> None:
        self._stopping.set()
        self.alarm.close()

    def _tick(self) -> None:
        self.alarm.note(self.rows())
        if self._heartbeat:
            self._heartbeat.tick()

    def _repeat(self, work: Callable[[], None], interval_seconds: float, first_seconds: float) -> None:
        def run() -> None:
            pause = first_seconds
            while not self._stopping.wait(pause):
                pause = interval_seconds
                try:
                    work()
                except Exception as error:
                    log_bug("The overview failed", error)

        threading.Thread(target=run, name="overview", daemon=True).start()

"""Runs the collectors' runners in the background, and calls the tick once their samples are in."""

import logging
import queue
import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from n8n_vitals.collectors.runner import CollectorRunner
from n8n_vitals.model.readings import Sample

JITTER = 0.25
"""Of the interval, either way, for each gap. The offsets add up: around a fixed grid, samples would always
miss the same part of a schedule's period."""
PATIENCE = 0.4
"""The part of the interval for which a tick waits for a slow runner, and at most two seconds."""


class Rounds(BaseTrigger):  # type: ignore[misc]
    """Counts from now, or APScheduler would list every round that a jump of the clock has skipped."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + timedelta(seconds=self._interval_seconds * random.uniform(1 - JITTER, 1 + JITTER))


class Sampler:
    def __init__(
        self,
        runners: Iterable[CollectorRunner],
        interval_seconds: float,
        tick: Callable[[tuple[Sample, ...]], None],
    ) -> None:
        self._runners, self._interval_seconds, self._tick = list(runners), interval_seconds, tick
        self._threads = ThreadPoolExecutor(len(self._runners), "collector")
        self._running: dict[str, Future[None]] = {}
        self._samples = queue.SimpleQueue[Sample]()
        self._stopping = threading.Event()
        self._began = time.monotonic()
        self._scheduler = BackgroundScheduler(timezone=UTC)

    def start(self) -> None:
        # It warns of every round that it skips. The age of the verdict already shows that.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler.start()
        self._schedule()
        threading.Thread(target=self._follow_the_clock, name="clock", daemon=True).start()

    def stop(self) -> None:
        """Does not wait for runners, which may hang until their deadline."""
        self._stopping.set()
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def _schedule(self) -> None:
        self._scheduler.add_job(
            self._round,
            Rounds(self._interval_seconds),
            next_run_time=datetime.now(UTC),
            misfire_grace_time=None,
            coalesce=True,
            id="round",
            replace_existing=True,
        )

    def _follow_the_clock(self) -> None:
        """APScheduler has no monotonic clock: with the wall clock set back by five minutes, it waits five."""
        while not self._stopping.wait(1.0):
            if time.monotonic() - self._began > self._interval_seconds * (1 + JITTER) + 1.0:
                self._schedule()

    def _round(self) -> None:
        """A runner that is still busy sits the round out. Its samples join the first tick after them."""
        self._began = time.monotonic()
        for runner in self._runners:
            if runner.name not in self._running or self._running[runner.name].done():
                self._running[runner.name] = self._threads.submit(self._collect, runner)
        wait(self._running.values(), min(2.0, PATIENCE * self._interval_seconds))
        if not self._stopping.is_set():
            self._tick(tuple(self._samples.get() for _ in range(self._samples.qsize())))

    def _collect(self, runner: CollectorRunner) -> None:
        for sample in runner.run():
            if self._stopping.is_set():
                return
            self._samples.put(sample)


def close_promptly(close: Callable[[], None]) -> None:
    """Closing a connection can hang just as using it can."""
    closing = threading.Thread(target=close, daemon=True)
    closing.start()
    closing.join(0.5)

"""Runs the collectors' runners in the background, and calls the tick once their samples are in."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from n8n_vitals.collectors.runner import CollectorRunner
from n8n_vitals.model.readings import Sample

JITTER = 0.25
"""Of the interval, for each gap. The offsets add up: around a fixed grid, samples would always miss the
same part of a schedule's period."""
PATIENCE = 0.4
"""The part of the interval for which a tick waits for a slow runner, and at most two seconds."""


class Rounds(BaseTrigger):  # type: ignore[misc]
    """Fires at once and then after each interval, give or take a jitter that is the same for all jobs."""

    def __init__(self, interval_seconds: float) -> None:
        self._start, self._interval = datetime.now(UTC), timedelta(seconds=interval_seconds)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        if previous_fire_time is None:
            return self._start
        jitter = random.Random(previous_fire_time.timestamp()).uniform(-JITTER, JITTER)
        return previous_fire_time + self._interval * (1 + jitter)


class Sampler:
    def __init__(
        self,
        runners: Iterable[CollectorRunner],
        interval_seconds: float,
        tick: Callable[[tuple[Sample, ...]], None],
    ) -> None:
        self._runners, self._interval_seconds, self._tick = list(runners), interval_seconds, tick
        self._progress = threading.Condition()
        self._samples: list[Sample] = []
        self._finished_at = dict.fromkeys((runner.name for runner in self._runners), -float("inf"))
        self._stopping = False
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(len(self._runners) + 1)},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
        )

    def start(self) -> None:
        # It warns of every round that a hanging runner misses. The runner's own failure says it once.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        rounds = Rounds(self._interval_seconds)
        for runner in self._runners:
            self._scheduler.add_job(self._run_collectors, rounds, [runner], name=runner.name)
        self._scheduler.add_job(self._run_tick, rounds, name="tick")
        self._scheduler.start()
        threading.Thread(target=self._follow_the_clock, name="clock", daemon=True).start()

    def stop(self) -> None:
        """Does not wait for runners, which may hang until their deadline."""
        with self._progress:
            self._stopping = True
            self._progress.notify_all()
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def _follow_the_clock(self) -> None:
        """APScheduler goes by the wall clock: set back by five minutes, it would pause for five."""
        offset = time.time() - time.monotonic()
        with self._progress:
            while not self._progress.wait_for(lambda: self._stopping, 1.0):
                before, offset = offset, time.time() - time.monotonic()
                if offset < before - 1.0:
                    rounds = Rounds(self._interval_seconds)
                    for job in self._scheduler.get_jobs():
                        job.reschedule(rounds)

    def _run_collectors(self, runner: CollectorRunner) -> None:
        for sample in runner.run():
            with self._progress:
                if self._stopping:
                    return
                self._samples.append(sample)
        with self._progress:
            self._finished_at[runner.name] = time.monotonic()
            self._progress.notify_all()

    def _run_tick(self) -> None:
        # A quick runner may have finished this round before this thread got to start.
        round_began = time.monotonic() - 0.1 * self._interval_seconds
        with self._progress:
            self._progress.wait_for(
                lambda: self._stopping or all(at >= round_began for at in self._finished_at.values()),
                min(2.0, PATIENCE * self._interval_seconds),
            )
            if self._stopping:
                return
            samples, self._samples = tuple(self._samples), []
        self._tick(samples)


def close_promptly(close: Callable[[], None]) -> None:
    """Closing a connection can hang just as using it can."""
    closing = threading.Thread(target=close, daemon=True)
    closing.start()
    closing.join(0.5)

"""Runs collectors in turn, times them, and turns whatever goes wrong into a failed sample."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from n8n_vitals import steady_time
from n8n_vitals.model.readings import (
    SLOW_INTERVALS_SECONDS,
    Failure,
    FailureKind,
    Gap,
    Reading,
    Sample,
    Source,
)
from n8n_vitals.model.readings.executions import BackfillReading

_SHUT_OUT = ("locked", "missing", "denied")
"""Likely to hit the rest of the runner too, which then runs out of turn, so that no stale reading stays."""


class CollectionError(Exception):
    """A failure that a person can act on. The message holds no secret."""

    def __init__(self, kind: FailureKind, message: str, *, disconnected: bool = False) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message)
        self.disconnected = disconnected


class Collector(Protocol):
    name: str
    """The `kind` of its reading."""

    def collect(self, gaps: list[Gap]) -> Reading:
        """Takes one reading, and appends to `gaps` what it could not see."""


class CollectorRunner:
    """The collectors that share one connection, and so one thread."""

    def __init__(
        self,
        name: str,
        source: Source,
        collectors: Sequence[Collector],
        interval_seconds: float,
        close: Callable[[], None] = lambda: None,
        after_round: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = name
        self.source = source
        self.collectors = list(collectors)
        self.close = close
        self.lock = threading.Lock()
        """Held while a collector uses the connection. Another thread that uses it must hold it too."""
        self.after_round = after_round
        self._interval_seconds = interval_seconds
        self._due_at: dict[str, float] = {}
        self._done: set[str] = set()

    def run(self) -> Iterator[Sample]:
        """A sample from each collector that is due. Never raises."""
        try:
            yield from self._round()
        finally:
            with self.lock:
                self.after_round()

    def _round(self) -> Iterator[Sample]:
        lost: Failure | None = None
        shut_out, began = False, time.monotonic()
        for collector in self.collectors:
            if collector.name in self._done:
                continue
            if lost is not None:
                # Also for those not yet due: their readings must not outlive the connection.
                self._due_at.pop(collector.name, None)
                yield Sample(collector.name, self.source, steady_time.now(), failure=lost)
            elif shut_out or began + self._interval_seconds / 2 >= self._due_at.get(collector.name, 0.0):
                sample, disconnected = self._sample(collector)
                if disconnected:
                    lost = sample.failure
                if isinstance(sample.reading, BackfillReading) and sample.reading.done:
                    self._done.add(collector.name)
                elif sample.failure is None or (sample.failure.kind == "slow" and not disconnected):
                    # Trying a costly query again at once would add to the trouble of a slow server.
                    self._due_at[collector.name] = began + SLOW_INTERVALS_SECONDS.get(collector.name, 0.0)
                else:
                    self._due_at.pop(collector.name, None)
                shut_out |= sample.failure is not None and sample.failure.kind in _SHUT_OUT
                yield sample

    def _sample(self, collector: Collector) -> tuple[Sample, bool]:
        began = time.monotonic()
        gaps: list[Gap] = []
        reading, failure, disconnected = None, None, False
        try:
            with self.lock:
                reading = collector.collect(gaps)
        except CollectionError as error:
            failure, disconnected = error.failure, error.disconnected
        except Exception as error:
            failure = self._unexpected(collector, error)
        seconds = round(time.monotonic() - began, 4)
        sample = Sample(
            collector.name, self.source, steady_time.now(), seconds, reading, failure, tuple(gaps)
        )
        return sample, disconnected

    def _unexpected(self, collector: Collector, error: Exception) -> Failure:
        """Names the place and not the exception's text, which could quote a payload."""
        trace = error.__traceback__
        while trace is not None and trace.tb_next is not None:
            trace = trace.tb_next
        place = f"{trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}" if trace else "?"
        message = f"The {collector.name} collector hit {type(error).__name__} at {place}. Please report it."
        return Failure("error", message)

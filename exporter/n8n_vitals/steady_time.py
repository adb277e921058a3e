"""The time, without the jumps of a clock that is wrong for a moment."""

import logging
import threading
import time

from n8n_vitals.model.units import duration

log = logging.getLogger(__name__)

STEP_SECONDS = 5.0
"""A smaller jump is drift, or the delay of a reading."""
HOLD_SECONDS = 60.0
WITNESS_SECONDS = 120.0
"""Another clock can speak against a step only if the step is larger than what clocks often differ by."""


class SteadyClock:
    """Follows a clock. When that jumps, this one runs on as before until the jump has lasted.

    Every time in it is an offset from the monotonic clock, which may itself stand still while the machine is
    paused. So a pause looks like a step forward, and is followed like one.
    """

    def __init__(self) -> None:
        self._offset: float | None = None
        self._step: tuple[float, float] | None = None
        """The offset of a jump that is not followed yet, and when it was first seen."""
        self._is_disputed = False

    @property
    def is_doubted(self) -> bool:
        """The clock has jumped, and no other clock has spoken against that."""
        return self._step is not None and not self._is_disputed

    def read(self, shown: float) -> float:
        """The time, given what the clock shows now."""
        ticks = time.monotonic()
        offset = shown - ticks
        if self._offset is not None and abs(offset - self._offset) > STEP_SECONDS:
            if self._step is None or abs(offset - self._step[0]) > STEP_SECONDS:
                self._step, self._is_disputed = (offset, ticks), False
            if self._is_disputed or ticks - self._step[1] < HOLD_SECONDS:
                return ticks + self._offset
        self._offset, self._step = offset, None
        return shown

    def compare(self, other: float, within_seconds: float = 0.0) -> None:
        """A step is not followed for as long as another clock has not made it. That one showed `other` at
        some moment in the last `within_seconds`."""
        ticks = time.monotonic()
        if self._offset is not None and self._step is not None and ticks - within_seconds >= self._step[1]:
            offset = other - ticks
            self._is_disputed = abs(offset - self._offset) + WITNESS_SECONDS < abs(offset - self._step[0])


class _OwnClock:
    def __init__(self) -> None:
        self.steady, self.lock, self.is_off = SteadyClock(), threading.Lock(), False


_own = _OwnClock()


def now() -> float:
    """Epoch seconds on our own clock. Use it in place of `time.time`, from any thread."""
    with _own.lock:
        shown = time.time()
        steady = _own.steady.read(shown)
        was_off, _own.is_off = _own.is_off, steady != shown
    if steady != shown and not was_off:
        log.warning(
            "This machine's clock has jumped %s by %s. n8n-vitals keeps its own time, and follows after %s "
            "unless the database's clock stays as it was",
            *("forward" if shown > steady else "back", duration(abs(shown - steady)), duration(HOLD_SECONDS)),
        )
    return steady


def compare(database_now: float) -> None:
    with _own.lock:
        _own.steady.compare(database_now)

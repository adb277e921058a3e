"""Clocks that a test moves. The machine's own is left alone."""

import time

from n8n_vitals import steady_time


class Clocks:
    """`time.time` and `time.monotonic`, as this process sees them."""

    def __init__(self, monkeypatch):
        self.passed = self.wrong_by = 0.0
        self._wall, monotonic = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: self.true() + self.wrong_by)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + self.passed)
        monkeypatch.setattr(steady_time, "_own", steady_time._OwnClock())

    def true(self):
        return self._wall() + self.passed

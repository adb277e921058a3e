"""Turns the stamps that n8n writes into ages, although its clock may be minutes from any other."""

import time

AGREEING_SECONDS = 5.0

MAX_SKEW_SECONDS = 900.0
"""A stamp further off than this is taken as written: a restored or imported row, not a wrong clock."""

SLACK_SECONDS = 30.0
"""A stamp is made before its write, which may wait 20 s for a pooled connection."""


class N8nClock:
    """n8n's time, as the server's clock plus an offset learned from stamps whose true age is known."""

    def __init__(self) -> None:
        self._server_now = 0.0
        self._ahead_seconds = 0.0
        self.offset = 0.0
        self.calibrated = False

    @property
    def now(self) -> float:
        """As of the last `tick`."""
        return self._server_now + self.offset

    @property
    def shift_seconds(self) -> float:
        """Added to a stamp, it gives the time on our own clock. Zero unless the two clearly differ."""
        return self._ahead_seconds if abs(self._ahead_seconds) > AGREEING_SECONDS else 0.0

    def tick(self, server_now: float) -> None:
        self._server_now = server_now
        self._ahead_seconds = float(round(time.time() - self.now))

    def age(self, stamp: float) -> float:
        return round(max(0.0, self.now - stamp), 3)

    def saw_fresh(self, stamp: float, within_seconds: float, likely_age_seconds: float) -> None:
        """`stamp` is the newest of what appeared during the last `within_seconds`."""
        if abs(self._server_now - stamp) > MAX_SKEW_SECONDS:
            return
        self.calibrated = True
        if self.now - stamp > within_seconds + SLACK_SECONDS:
            # Back to the server's clock as soon as that explains it; else our best guess.
            agrees = 0 <= self._server_now - stamp <= within_seconds + SLACK_SECONDS
            self.offset = 0.0 if agrees else stamp + likely_age_seconds - self._server_now
        self.saw(stamp)

    def saw(self, stamp: float) -> None:
        """Nothing was written in the future."""
        if self.now < stamp <= self._server_now + MAX_SKEW_SECONDS:
            self.offset = stamp - self._server_now
            if -SLACK_SECONDS < self.offset < 0:
                self.offset = 0.0

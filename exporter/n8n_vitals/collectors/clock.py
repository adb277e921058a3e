"""Turns the stamps that n8n writes into ages, although its clock may differ from any other."""

from n8n_vitals import steady_time
from n8n_vitals.steady_time import HOLD_SECONDS, SteadyClock

AGREEING_SECONDS = 5.0

MAX_SKEW_SECONDS = 900.0
"""A stamp further off than this is taken as written, as that of a restored or imported row. It shows a wrong
clock only if new stamps stay as far off for a while."""

SLACK_SECONDS = 30.0
"""A stamp is made before its write, which may wait 20 s for a pooled connection."""


class N8nClock:
    """n8n's time, as the server's clock plus an offset learned from stamps whose true age is known."""

    def __init__(self) -> None:
        self._steady = SteadyClock()
        self._shown = self._steady_now = self._server_now = 0.0
        self._ahead_seconds = 0.0
        self._learned = 0.0
        self._far_off: tuple[float, float] | None = None
        """The offset that the latest stamps suggest, and the first stamp that did."""
        self.calibrated = False

    @property
    def now(self) -> float:
        """As of the last `tick`."""
        return self._server_now + self._learned

    @property
    def offset(self) -> float:
        """Added in a query to what the server's clock shows, it gives n8n's time."""
        return self.now - self._shown

    @property
    def shift_seconds(self) -> float:
        """Added to a stamp, it gives the time on our own clock. Zero unless the two clearly differ."""
        return self._ahead_seconds if abs(self._ahead_seconds) > AGREEING_SECONDS else 0.0

    def tick(self, shown: float) -> None:
        before, steady = self.now, self._steady.read(shown)
        self._shown, self._steady_now = shown, steady
        # If n8n's clock has gone back with the server's, the later time would make new runs look hung.
        self._server_now = min(shown, steady) if self._steady.is_doubted else steady
        if abs(self._learned) > MAX_SKEW_SECONDS > abs(self._server_now - before):
            self._learned = 0.0  # The server's clock has been put right.
        self._ahead_seconds = float(round(steady_time.now() - steady - self._learned))

    def vouch(self) -> None:
        """Right after a `tick`: lets the server's clock speak against a jump of ours."""
        steady_time.compare(self._steady_now + self._learned)

    def age(self, stamp: float) -> float:
        return round(max(0.0, self.now - stamp), 3)

    def is_future(self, stamp: float | None) -> bool:
        return stamp is not None and stamp > self.now + MAX_SKEW_SECONDS

    def saw_fresh(self, stamp: float, within_seconds: float, likely_age_seconds: float) -> None:
        """`stamp` is the newest of what appeared during the last `within_seconds`."""
        self._steady.compare(stamp + likely_age_seconds, within_seconds)
        guess = stamp + likely_age_seconds - self._server_now
        if not self._is_near(stamp):
            if self._far_off is None or abs(guess - self._far_off[0]) > within_seconds + SLACK_SECONDS:
                self._far_off = guess, stamp
            if stamp - self._far_off[1] < HOLD_SECONDS or self._steady.is_doubted:
                return
            self._learned = guess
        self.calibrated, self._far_off = True, None
        if self.now - stamp > within_seconds + SLACK_SECONDS:
            # Back to the server's clock as soon as that explains it; else our best guess.
            agrees = 0 <= self._server_now - stamp <= within_seconds + SLACK_SECONDS
            self._learned = 0.0 if agrees else guess
        self.saw(stamp)

    def saw(self, stamp: float) -> None:
        """Nothing was written in the future."""
        if self.now < stamp and self._is_near(stamp):
            self._learned = stamp - self._server_now
            if -SLACK_SECONDS < self._learned < 0:
                self._learned = 0.0

    def _is_near(self, stamp: float) -> bool:
        return min(abs(stamp - self._server_now), abs(stamp - self.now)) <= MAX_SKEW_SECONDS

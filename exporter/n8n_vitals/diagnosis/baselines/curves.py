"""A service's curve: how long its calls took, at each load that it has had lately.

Each call is compared with the baseline of its own node. The load is counted as the calls that would be in
flight if all took their usual time. A service that serves 9 calls at once never gets past a load of 9,
however many are sent; each of them takes longer instead.
"""

import math
from dataclasses import dataclass, field, fields

from n8n_vitals.diagnosis.baselines.changes import Change, Example
from n8n_vitals.diagnosis.stats import Durations, log_seconds, ratio

STRETCH_CALLS = 20
STRETCH_SECONDS = 9.0
REMEMBERED_CALLS = 400
MAX_STRETCHES = 6
DRIFT = 0.04
"""A service is about this much slower or quicker from one hour to the next."""
SMALLEST_RISE = math.log(1.08)
"""Calls vary by this much with the load on the worker that times them."""


@dataclass(slots=True)
class Stretch:
    """A time in which the load on a service, and the time of its calls, stayed about the same."""

    since: float = 0.0
    seconds: float = 0.0
    runs: float = 0.0
    requests: float = 0.0
    usual_seconds: float = 0.0
    usual_squares: float = 0.0
    """All four: of all the runs that called it, with their calls and what those calls usually take."""
    calls: float = 0.0
    """Those that were timed. Each counts in the next three by the precision of its baseline."""
    precision: float = 0.0
    rises: float = 0.0
    doubts: float = 0.0

    @property
    def load(self) -> float:
        return ratio(self.usual_seconds, self.seconds)

    @property
    def load_error(self) -> float:
        """As a part of the load. A run counts when it ends, which may be in a later stretch."""
        if not (self.usual_seconds and self.seconds):
            return 1.0
        delay = self.usual_squares / self.usual_seconds * math.expm1(max(0.0, self.rise))
        return math.hypot(
            1.2 * math.sqrt(self.usual_squares) / self.usual_seconds, min(0.5, delay / self.seconds / 4)
        )

    @property
    def rise(self) -> float:
        """The logarithm of how many times their usual time its calls took."""
        return ratio(self.rises, self.precision)

    @property
    def chance(self) -> float:
        """The standard error of `rise` that more calls would reduce."""
        return 1 / math.sqrt(self.precision) if self.precision else math.inf

    @property
    def error(self) -> float:
        """With that of the baselines."""
        return math.sqrt(self.chance**2 + ratio(self.doubts, self.precision) + DRIFT**2)

    def is_slow(self, errors: float) -> bool:
        return self.rise > max(SMALLEST_RISE, errors * self.error)

    def is_slower_than(self, earlier: "Stretch", errors: float) -> bool:
        """Beside calls of a moment ago, the drift from hour to hour does not count."""
        error = math.sqrt(self.error**2 - DRIFT**2 + (earlier.rise > 0) * earlier.chance**2 / 2)
        return self.rise - max(0.0, earlier.rise) > max(SMALLEST_RISE, errors * error)

    def distance(self, other: "Stretch") -> float:
        """Above 1, the two differ by more than chance, and by enough to matter."""
        rise = abs(self.rise - other.rise) / max(SMALLEST_RISE, 3 * math.hypot(self.chance, other.chance))
        load = abs(math.log((self.load + 1e-9) / (other.load + 1e-9)))
        return max(rise, load / max(0.15, 2.5 * math.hypot(self.load_error, other.load_error)))

    def joined(self, later: "Stretch") -> "Stretch":
        kept = min(1.0, REMEMBERED_CALLS / max(1.0, self.calls))
        sums = (kept * getattr(self, f.name) + getattr(later, f.name) for f in fields(self)[1:])
        return Stretch(self.since, *sums)


@dataclass(slots=True)
class Curve:
    stretches: list[Stretch] = field(default_factory=list)
    """Oldest first."""
    current: Stretch | None = None
    """It is too short yet to be compared."""
    slower: Change | None = None
    """The calls that took longer than usual while jobs waited."""
    callers: list[str] = field(default_factory=list)
    """Of its last calls. The errors of several workflows' baselines even out."""

    def count(self, runs: int, requests: float, usual_seconds: float, at: float) -> None:
        """For the runs that finished by `at`."""
        if current := self.current:
            current.seconds = max(0.0, at - current.since)
            current.runs, current.requests = current.runs + runs, current.requests + runs * requests
            current.usual_seconds += runs * usual_seconds
            current.usual_squares += runs * usual_seconds**2

    def time(self, call: Example, usual: Durations, *, backlogged: bool) -> None:
        rise = log_seconds(call.seconds) - usual.mean
        self.callers = [*self.callers[-15:], call.workflow_id]
        if current := self.current:
            variance = usual.measured_variance
            limit = 3 * math.sqrt(variance) + max(0.0, self.latest.rise) + SMALLEST_RISE
            current.calls, current.precision = current.calls + 1, current.precision + 1 / variance
            current.rises += max(-limit, min(limit, rise)) / variance
            current.doubts += self.callers.count(call.workflow_id) / len(self.callers) / usual.count
        if not backlogged:
            self.slower = None
        elif rise > 0:
            self.slower = self.slower or Change(call.started_at, call.at)
            self.slower.note(call)

    def advance(self, at: float, steady_since: float, least_seconds: float) -> None:
        """Ends the current stretch once it is long enough, or when a backlog or another fleet has come."""
        current = self.current
        if current and current.since <= at:
            is_long = current.runs >= STRETCH_CALLS and current.seconds >= least_seconds
            if not is_long and not current.since < steady_since <= at:
                return
            if current.runs or current.calls:
                self._keep(current, steady_since if is_long else 0.0)
        self.current = Stretch(at)

    def _keep(self, new: Stretch, steady_since: float) -> None:
        stretches = self.stretches
        if not new.is_slow(1) and new.calls >= STRETCH_CALLS:
            stretches[:] = [old for old in stretches if not old.is_slow(4)]  # That trouble is over.
        if stretches and stretches[-1].distance(new) < 1 and not stretches[-1].since < steady_since:
            new = stretches.pop().joined(new)
        stretches.append(new)
        if len(stretches) > MAX_STRETCHES:
            at = min(range(len(stretches) - 2), key=lambda n: stretches[n].distance(stretches[n + 1]))
            stretches[at : at + 2] = [stretches[at].joined(stretches[at + 1])]

    @property
    def latest(self) -> Stretch:
        return self.since(0.0)

    def since(self, at: float) -> Stretch:
        """The calls at the present load and time, as far back as `at`."""
        latest = self.current or Stretch()
        for stretch in reversed(self.stretches):
            if stretch.since < at or (latest.runs >= STRETCH_CALLS / 2 and stretch.distance(latest) > 1):
                break
            latest = stretch.joined(latest)
        return latest

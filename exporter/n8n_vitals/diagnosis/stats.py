"""The little statistics that the diagnosis needs. Durations are compared on a logarithmic scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression

FLOOR_SECONDS = 0.005
"""Added before taking logarithms, so that 1 ms against 3 ms is not a threefold change."""

PRIOR_VARIANCE = 0.25
PRIOR_WEIGHT = 2.0
"""Until samples show otherwise, durations are taken to vary by a factor of about 1.6."""

CERTAIN = 4.0
"""Standard errors. Far past the usual 2, because the test runs every few seconds on every node."""


def quantile(values: Iterable[float], fraction: float) -> float | None:
    ordered = sorted(values)
    return ordered[round(fraction * (len(ordered) - 1))] if ordered else None


def ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


def elasticity(points: Sequence[tuple[float, float]]) -> float:
    """The slope of log y against log x: 1 when y is proportional to x, 0 when it ignores x."""
    return linear_regression([math.log(x) for x, _ in points], [_log(y) for _, y in points]).slope


def _log(seconds: float) -> float:
    return math.log(max(0.0, seconds) + FLOOR_SECONDS)


@dataclass(frozen=True, slots=True)
class Spread:
    """A summary of durations: their count, and the mean and variance of their logarithms."""

    count: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    @classmethod
    def of(cls, durations_seconds: Iterable[float]) -> "Spread":
        logs = [_log(seconds) for seconds in durations_seconds]
        if not logs:
            return cls()
        mean = fmean(logs)
        return cls(len(logs), mean, fmean((value - mean) ** 2 for value in logs))

    def plus(self, seconds: float, memory: float) -> "Spread":
        """With one more duration. Past `memory` of them, the older ones fade."""
        count = min(self.count + 1, memory)
        offset = _log(seconds) - self.mean
        return Spread(
            count, self.mean + offset / count, (1 - 1 / count) * (self.variance + offset**2 / count)
        )

    @property
    def typical_seconds(self) -> float:
        return max(0.0, math.exp(self.mean) - FLOOR_SECONDS)

    @property
    def mean_seconds(self) -> float:
        return max(0.0, math.exp(self.mean + min(self.variance, 2.0) / 2) - FLOOR_SECONDS)

    @property
    def likely_variance(self) -> float:
        return (self.count * self.variance + PRIOR_WEIGHT * PRIOR_VARIANCE) / (self.count + PRIOR_WEIGHT)

    @property
    def long_seconds(self) -> float:
        """About the 98th percentile, and wider while there are few samples."""
        return math.exp(self.mean + 2 * math.sqrt(self.likely_variance))

    def factor_over(self, usual: "Spread") -> float:
        """Of the typical duration or of the mean, which also shows when only some runs have slowed."""
        means = (self.mean_seconds + FLOOR_SECONDS) / (usual.mean_seconds + FLOOR_SECONDS)
        return max(math.exp(self.mean - usual.mean), means)

    def errors_above(self, usual: "Spread") -> float:
        """How many standard errors these durations lie above the usual ones."""
        if not self.count or not usual.count:
            return 0.0
        own_variance = max(self.likely_variance, usual.variance)
        error = math.sqrt(own_variance / self.count + usual.likely_variance / usual.count)
        return (self.mean - usual.mean) / error

    def is_above(self, usual: "Spread", factor: float) -> bool:
        return self.errors_above(usual) >= CERTAIN and self.factor_over(usual) >= factor

    def is_like(self, usual: "Spread", factor: float) -> bool:
        """Not proven slower is not enough for this: the difference must be small, or well within chance."""
        found = self.factor_over(usual)
        return found < factor or (found < 2.5 and self.errors_above(usual) < CERTAIN / 2)


def before_step_up(durations_seconds: Sequence[float], factor: float = 1.8) -> int:
    """How many of these durations, in time order, came before they stepped up and stayed up."""
    best_errors, best_split = CERTAIN - 1, len(durations_seconds)
    for split in range(1, len(durations_seconds) - 1):
        earlier, later = Spread.of(durations_seconds[:split]), Spread.of(durations_seconds[split:])
        errors = later.errors_above(earlier)
        if errors > best_errors and later.factor_over(earlier) >= factor:
            best_errors, best_split = errors, split
    return best_split

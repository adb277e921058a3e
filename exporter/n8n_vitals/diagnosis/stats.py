"""The little statistics that the diagnosis needs. Durations are compared on a logarithmic scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

FLOOR_SECONDS = 0.005
"""Added before taking logarithms, so that 1 ms against 3 ms is not a threefold change."""

PRIOR_VARIANCE = 0.5
PRIOR_RUNS = 2.0
"""Until runs show otherwise, durations are taken to vary by a factor of about 2."""


def quantile(values: Iterable[float], fraction: float) -> float | None:
    ordered = sorted(values)
    return ordered[round(fraction * (len(ordered) - 1))] if ordered else None


def ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


def log_seconds(seconds: float) -> float:
    return math.log(max(0.0, seconds) + FLOOR_SECONDS)


@dataclass(frozen=True, slots=True)
class Durations:
    """A summary of durations: their count, the mean and variance of their logarithms, and their own mean."""

    count: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    mean_seconds: float = 0.0

    @classmethod
    def of(cls, durations_seconds: Iterable[float]) -> "Durations":
        seconds = list(durations_seconds)
        if not seconds:
            return cls()
        logs, count = [log_seconds(value) for value in seconds], len(seconds)
        mean = sum(logs) / count
        return cls(count, mean, sum((value - mean) ** 2 for value in logs) / count, sum(seconds) / count)

    def merged(self, other: "Durations", most: float = math.inf) -> "Durations":
        """Past a count of `most`, the older durations fade."""
        count = min(self.count + other.count, most)
        share, offset = min(1.0, ratio(other.count, count)), other.mean - self.mean
        return Durations(
            count,
            self.mean + share * offset,
            (1 - share) * (self.variance + share * offset**2) + share * other.variance,
            self.mean_seconds + share * (other.mean_seconds - self.mean_seconds),
        )

    @property
    def typical_seconds(self) -> float:
        return max(0.0, math.exp(self.mean) - FLOOR_SECONDS)

    @property
    def likely_variance(self) -> float:
        return (self.count * self.variance + PRIOR_RUNS * PRIOR_VARIANCE) / (self.count + PRIOR_RUNS)

    @property
    def measured_variance(self) -> float:
        """With less caution, which would hide that something steady has become a little slower."""
        return max(0.05**2, (self.count * self.variance + 0.08) / max(0.3, self.count - 1))

    def share_above(self, seconds: float) -> float:
        """About the largest part of these durations that can have been this long, whatever their shape."""
        above = log_seconds(seconds) - self.mean
        if above <= 0:
            return 1.0
        by_mean = ratio(max(0.0, self.mean_seconds - self.typical_seconds), seconds - self.typical_seconds)
        return min(by_mean, self.variance / (self.variance + above**2))

    @property
    def long_seconds(self) -> float:
        """About the 98th percentile, and wider while there are few runs."""
        return math.exp(self.mean + 2 * math.sqrt(self.likely_variance))


def unevenness(marked: float, runs: float, other_marked: float, other_runs: float) -> float:
    """The evidence that the first runs have a higher share of marked ones than the others, as the
    logarithm of the odds against so uneven a split by chance (Fisher's test)."""

    def log_ways(count: float, chosen: float) -> float:
        return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)

    if marked * other_runs <= other_marked * runs:
        return 0.0
    together = log_ways(runs + other_runs, marked + other_marked)
    return together - log_ways(runs, marked) - log_ways(other_runs, other_marked)


def step_up(durations_seconds: Sequence[float]) -> int | None:
    """How many of these durations, in time order, came before they doubled and stayed so, if they did."""
    logs = [log_seconds(seconds) for seconds in durations_seconds]
    best_errors, best_split = 3.0, None
    for split in range(1, len(logs) - 1):
        rise = sum(logs[split:]) / (len(logs) - split) - sum(logs[:split]) / split
        if rise >= math.log(2):
            parts = Durations.of(durations_seconds[:split]), Durations.of(durations_seconds[split:])
            errors = rise / math.sqrt(sum(part.likely_variance / part.count for part in parts))
            if errors > best_errors:
                best_errors, best_split = errors, split
    return best_split

"""Judges a closed loop: the fleet that the signal gave, beside those of its peers."""

from dataclasses import dataclass
from itertools import pairwise

from tests.simulation.levers import LAGS_TO_WITHDRAW, lag_seconds
from tests.simulation.system import HOUR

STEPS, NEAR_RATIO = 3, 0.2


@dataclass(frozen=True)
class Cost:
    """From the moment that the loop closed."""

    worker_hours: float
    """Workers that are starting count too."""
    waiting_hours: float
    """Summed over jobs. A service's own line counts, since more workers only move the wait there."""
    calls_over_limit: float | None
    """The mean calls in flight at a service that gets more than it can serve, ÷ its limit."""


@dataclass(frozen=True)
class LoopScore:
    costs: dict[str, Cost]
    """Of `signal`, and of each peer."""
    true_overload: bool
    """Workers are the right lever, and the oracle adds some."""
    after_steps: tuple[int, int]
    """The signal's count and the oracle's at the signal's third step, or at the end if it takes fewer."""
    stuck: bool

    @property
    def near_oracle(self):
        own, oracle = self.after_steps
        return abs(own - oracle) <= max(1, NEAR_RATIO * oracle)

    def misses(self):
        if not self.true_overload:
            return []
        found = [] if self.near_oracle else ["{} workers for the oracle's {}".format(*self.after_steps)]
        return found + ["STUCK below the workers that would help"] * self.stuck


def score_loop(case, rounds, peers, workers_are_wrong):
    closed_at = case.onset + case.incident.fixed_fleet_seconds
    plays = {
        name: [round_ for round_ in all_ if closed_at <= round_.at <= case.end]
        for name, all_ in ({"signal": rounds} | {name: p.rounds for name, p in peers.items()}).items()
    }
    own, oracle = plays["signal"], plays["oracle"]
    counts = [own[0].workers, *(round_.ordered for round_ in own)]
    steps = [place for place, (old, new) in enumerate(pairwise(counts)) if new != old]
    judged = steps[STEPS - 1] if len(steps) >= STEPS else -1
    return LoopScore(
        {name: _cost(played) for name, played in plays.items()},
        not workers_are_wrong and any(round_.ordered > oracle[0].workers for round_ in oracle),
        (own[judged].ordered, oracle[judged].ordered),
        _is_stuck(case, own),
    )


def _cost(rounds):
    def hours(figure):
        return sum((figure(a) + figure(b)) / 2 * (b.at - a.at) for a, b in pairwise(rounds)) / HOUR

    over = [r.calls_at_limit / r.load.limit for r in rounds if r.load.exceeds_limit]
    return Cost(
        hours(lambda r: r.ordered),
        hours(lambda r: r.waiting + r.in_line),
        sum(over) / len(over) if over else None,
    )


def _is_stuck(case, rounds):
    """At the end the load still exceeds the fleet, a step would help, and the count has stopped rising."""
    last = rounds[-1]
    load, workers = last.load, last.ordered
    since = last.at - case.loop.startup_seconds - LAGS_TO_WITHDRAW * lag_seconds(case, last)
    earlier = [rounds[0].workers, *(round_.ordered for round_ in rounds if round_.at < since)]
    short = last.waiting > 0 and load.slots > load.served(workers) and load.a_step_buys(workers)
    return short and workers <= max(earlier)

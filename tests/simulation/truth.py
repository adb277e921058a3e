"""What the model's load needs, and what a given fleet could do of it. Only the judge and the oracle know."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from tests.simulation.model import TRIPS_TO_ENQUEUE, TRIPS_TO_LOAD, TRIPS_TO_SAVE, TRIPS_TO_START

LEAST_GAIN = 0.02
"""Workers that finish less than this much more buy nothing."""

IDLE_RATIO = 0.5


@dataclass(slots=True)
class Demand:
    """The slots that some arrivals keep busy, if no call waits for its service."""

    per_second: float = 0.0
    slots: float = 0.0
    at_limit: float = 0.0
    """Of them, those in a call to the service that has a limit."""
    computing: float = 0.0
    """Of them, those in a worker's event loop."""
    slowed: float = 0.0
    """Of them, those that a slowdown has added."""


@dataclass(frozen=True, slots=True)
class Load:
    urgent: Demand
    """Of the callers who wait. Their jobs go first."""
    rest: Demand
    concurrency: int
    limit: int | None = None
    futile: bool = False
    """The work makes itself, hangs, or cannot get into the queue."""

    @property
    def slots(self):
        return self.urgent.slots + self.rest.slots

    @property
    def slowed_slots(self):
        return self.urgent.slowed + self.rest.slowed

    @property
    def run_seconds(self):
        return self.slots / (self.urgent.per_second + self.rest.per_second)

    @property
    def exceeds_limit(self):
        return self.limit is not None and self.urgent.at_limit + self.rest.at_limit > self.limit

    def served(self, workers):
        """The slots that do useful work while jobs wait. Runs finish in proportion to it."""
        slots, urgent, rest = workers * self.concurrency, self.urgent, self.rest
        bounds = (
            (slots, urgent.slots, rest.slots),
            (self.limit or math.inf, urgent.at_limit, rest.at_limit),
            (workers, urgent.computing, rest.computing),
        )
        share = min(1.0, *((room - first) / max(second, 1e-9) for room, first, second in bounds))
        share = max(share, 0.0 if urgent.slots else 1.0)
        mixed, at_limit, computing = (first + share * second for _, first, second in bounds)
        if self.limit and at_limit:
            slots = _not_in_line(slots, round(at_limit / mixed, 3), self.limit)
        return min(slots, workers * mixed / computing) if computing else slots

    def buys(self, present, advised):
        """In a large fleet one worker adds under 2% at best, and there half of its share is enough."""
        if self.futile or advised <= present:
            return False
        if present == 0:
            return True
        least = min(LEAST_GAIN, (advised / present - 1) / 2)
        return self.served(advised) >= (1 + least) * self.served(present)

    def a_step_buys(self, present):
        return self.buys(present, present + small_step(present))

    def is_light_for(self, workers):
        return self.slots < IDLE_RATIO * self.served(workers)

    def waits_for_limit(self, workers):
        """With all these workers busy, calls would stand in the service's own line."""
        return self.limit is not None and self.served(workers) < (1 - LEAST_GAIN) * workers * self.concurrency


def small_step(workers):
    """The most that a trial may add."""
    return max(1, workers // 4)


@lru_cache(maxsize=4096)
def _not_in_line(slots, share, limit):
    """Busy slots spend `share` of their work in a service that takes `limit` calls at once.

    This is the machine repairman model. Chance rounds the knee, so calls wait a little even below it.
    """
    if slots <= limit or share <= 0:
        return slots
    if share >= 1:
        return limit
    logs = [0.0]
    for calls in range(1, slots + 1):
        logs.append(logs[-1] + math.log((slots - calls + 1) * share / (1 - share) / min(calls, limit)))
    top = max(logs)
    weights = [math.exp(log - top) for log in logs]
    return slots - sum(w * max(0, calls - limit) for calls, w in enumerate(weights)) / sum(weights)


@dataclass(slots=True)
class _Work:
    """Of one stream of arrivals and one priority, at the services' usual speed."""

    per_second: float = 0.0
    other: float = 0.0
    computing: float = 0.0
    slowed_code: float = 0.0
    by_host: Counter = field(default_factory=Counter)
    makes_itself: bool = False


class Meter:
    """Reads the load from the model's settings, and never from what has happened by chance."""

    def __init__(self, n8n):
        self._n8n, self._settings, self._streams = n8n, None, []

    def load(self):
        n8n, now = self._n8n, self._n8n.env.now
        errors = [(host, s.error_ratio) for host, s in n8n.services.items() if s.error_ratio]
        settings = (id(n8n.workflows), len(n8n.traffic), dict(n8n.broken), dict(n8n.slow_code), errors)
        if settings != self._settings:
            self._settings, self._workflows = settings, n8n.workflows
            scheduled = {w.id: w.per_second for w in n8n.workflows.values() if w.period_seconds}
            self._streams = [(t, self._work_of(t.rates)) for t in n8n.traffic]
            self._streams.append((None, self._work_of(scheduled)))
        demands, futile = {True: Demand(), False: Demand()}, False
        for traffic, works in self._streams:
            if not (traffic and traffic.stopped):
                share = traffic.rhythm(now) if traffic and traffic.rhythm else 1.0
                for urgent, work in works.items():
                    self._add(demands[urgent], work, share)
                    futile |= work.makes_itself
        services, pool = n8n.services.values(), n8n.main_pool
        enqueueing = sum(d.per_second for d in demands.values()) * TRIPS_TO_ENQUEUE * pool.round_trip_seconds
        futile |= enqueueing > len(pool.free_at) or any(s.answers_again is not None for s in services)
        limit = next((s.lanes.capacity for s in services if s.lanes), None)
        return Load(demands[True], demands[False], n8n.system.concurrency, limit, futile)

    def _add(self, demand, work, share):
        n8n = self._n8n
        pace = share * n8n.system.service_pace(n8n.env.now)
        demand.per_second += share * work.per_second
        demand.slots += share * (work.other + work.computing + work.slowed_code)
        demand.computing += share * work.computing
        demand.slowed += share * work.slowed_code
        for host, usual in work.by_host.items():
            service = n8n.services[host]
            demand.slots += pace * usual * service.slowdown
            demand.slowed += pace * usual * (service.slowdown - 1)
            demand.at_limit += pace * usual * service.slowdown if service.lanes else 0.0

    def _work_of(self, rates):
        n8n, works = self._n8n, {True: _Work(), False: _Work()}
        overhead = (TRIPS_TO_LOAD + TRIPS_TO_START + TRIPS_TO_SAVE) * n8n.system.round_trip_seconds + 0.005
        for workflow_id, rate in rates.items():
            workflow = n8n.workflows[workflow_id]
            work = works[workflow.caller_waits]
            work.per_second += rate
            work.other += rate * overhead
            reaching = rate * (1 - n8n.broken.get(workflow_id, 0.0))
            for node in workflow.nodes:
                slots = reaching * node.mean_seconds * (1 + workflow.most_items) / 2
                if node.triggers:
                    work.makes_itself |= node.calls >= 1
                elif node.host:
                    refused = n8n.services[node.host].error_ratio_for(workflow)
                    work.by_host[node.host] += slots * (1 - refused**node.tries)
                    work.other += (
                        reaching * node.pause_seconds * sum(refused**n for n in range(1, node.tries))
                    )
                    reaching *= 1 if node.continues else 1 - refused**node.tries
                elif node.blocks:
                    work.computing += slots
                else:
                    work.other += slots
                    work.slowed_code += slots * (n8n.slow_code.get(workflow_id, 1.0) - 1)
        return works

"""Closes the loop: the fleet follows the diagnosis, the length of the queue, or an oracle."""

import math
import re

from tests.simulation.playing import play
from tests.simulation.reports import analyst_for, loud, report_on, signal_of, workers_in_advice

LEAST_MAXIMUM, MAXIMUM_FACTOR = 20, 10
"""n8n's Helm chart lets KEDA go from 2 workers to 20. A larger fleet may grow as many times."""

_GO_BACK = re.compile(r"\b[Gg]o back to (\d+)\b")


class Autoscaler:
    """Polls, and starts workers with a delay. It keeps at least the fleet that it first found."""

    def __init__(self, case):
        self.case, self.ordered = case, None
        self._due_at = case.onset + case.incident.fixed_fleet_seconds
        self._least, self._most = None, max(LEAST_MAXIMUM, MAXIMUM_FACTOR * case.system.workers)
        self._starting = []

    def wanted(self, round_, played):
        """None changes nothing."""
        raise NotImplementedError

    def see(self, n8n, played):
        round_, loop = played.rounds[-1], self.case.loop
        if self._due_at <= round_.at <= self.case.end:
            self._due_at += loop.poll_seconds * (1 + (round_.at - self._due_at) // loop.poll_seconds)
            if self.ordered is None:
                self.ordered = self._least = n8n.fleet
            if (wanted := self.wanted(round_, played)) is not None:
                self._order(n8n, min(self._most, max(self._least, wanted)))
        round_.ordered = self.ordered or n8n.fleet

    def _order(self, n8n, workers):
        """Those that have not started yet are the first to go."""

        def start(order):
            self._starting = [other for other in self._starting if other is not order]
            n8n.scale_to(max(n8n.fleet, order[0]))

        for order in self._starting:
            order[0] = min(order[0], workers)
        if workers < n8n.fleet:
            n8n.scale_to(workers)
        elif workers > self.ordered:
            self._starting.append(new := [workers])
            n8n.after(self.case.loop.startup_seconds, lambda: start(new))
        self.ordered = workers


class BySignal(Autoscaler):
    _analyst = None

    def see(self, n8n, played):
        self._analyst = self._analyst or analyst_for(self.case, played)
        played.reports.append(report_on(self._analyst, played.rounds[-1]))
        super().see(n8n, played)

    def wanted(self, round_, played):
        signal = signal_of(played.reports[-1])
        return signal and signal.desired_workers


class ByHand(BySignal):
    """A person who runs as many workers as a finding says, and goes back when told to."""

    def wanted(self, round_, played):
        report = played.reports[-1]
        lines = [line for finding in loud(report) for line in finding.do]
        lines += [e.result for e in report.experiments[-1:] if e.kind == "workers"]
        back = [int(count) for line in lines for count in _GO_BACK.findall(line)]
        return next(iter(workers_in_advice(report) + back), None)


class ByQueueLength(Autoscaler):
    """KEDA with the `listLength` of n8n's Helm chart, and the defaults of Kubernetes' autoscaler."""

    JOBS_A_WORKER, TOLERANCE, STABLE_SECONDS = 5, 0.1, 300.0

    def __init__(self, case):
        super().__init__(case)
        self._recent = []

    def wanted(self, round_, played):
        workers, needed = self.ordered, round_.waiting / self.JOBS_A_WORKER
        count = workers if abs(needed / workers - 1) <= self.TOLERANCE else math.ceil(needed)
        self._recent = [r for r in self._recent if r[0] > round_.at - self.STABLE_SECONDS]
        self._recent.append((round_.at, count))
        if count > workers:
            return min(count, max(2 * workers, workers + 4))
        return min(workers, max(count for _, count in self._recent))


class Oracle(Autoscaler):
    """Sizes the fleet by the signal's documented rule, but from the true load and the true limit."""

    UTILISATION, DRAIN_SECONDS, STEP_DOWN_SECONDS = 0.8, 300.0, 300.0
    _lower_since = None

    def wanted(self, round_, played):
        if round_.load.futile:
            return None
        workers = self._needed(round_.load, round_.waiting)
        if workers >= self.ordered:
            self._lower_since = None
            return workers
        self._lower_since = self._lower_since or round_.at
        if round_.at - self._lower_since < self.STEP_DOWN_SECONDS:
            return None
        self._lower_since = round_.at
        return self.ordered - 1

    def _needed(self, load, waiting):
        seconds = load.run_seconds
        draining = load.slots + waiting * seconds / max(self.DRAIN_SECONDS, 2 * seconds)
        slots = max(load.slots / self.UTILISATION, draining)
        computing = slots * (load.urgent.computing + load.rest.computing) / load.slots
        most = min(self._most, math.ceil(max(slots / load.concurrency, computing)))
        return next((count for count in range(self._least, most) if not load.buys(count, most)), most)


PEERS = {"queue length": ByQueueLength, "oracle": Oracle}


def play_out(case):
    """With its loop closed and beside its peers, if it has one."""
    if case.loop is None:
        return play(case)
    if case.loop.by_hand:
        return play(case, ByHand(case))
    played = play(case, BySignal(case))
    played.peers = {name: play(case, peer(case), read=False) for name, peer in PEERS.items()}
    return played

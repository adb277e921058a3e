"""Plays a case in the model, and keeps the samples and the truth of each round."""

from dataclasses import dataclass, field
from random import Random

from tests.simulation.harms import Damage
from tests.simulation.model import N8n
from tests.simulation.processes import live_heap_bytes
from tests.simulation.readings import Collectors
from tests.simulation.truth import Load, Meter

EARLIER_ROUNDS = 30
JITTER = 0.25


@dataclass(slots=True)
class Round:
    at: float
    samples: list
    waiting: int
    oldest_wait_seconds: float
    bad_runs: int = 0
    """So far. A failed run counts once it has ended; a slowed one also when it has lasted twice its mean."""
    workers: int = 0
    """Those that are being restarted are among them."""
    ordered: int = 0
    """The workers, with those that an autoscaler is still starting."""
    restarting: bool = False
    calls_at_limit: int = 0
    """In flight at the service that has a limit."""
    load: Load | None = None
    damage: Damage | None = None
    """Both only while the fault lasts."""

    @property
    def in_line(self):
        """The calls that wait in that service's own line."""
        return max(0, self.calls_at_limit - self.load.limit) if self.load.limit else 0


@dataclass
class Played:
    earlier: list = field(default_factory=list)
    rounds: list = field(default_factory=list)
    runs: int = 0
    worst_wait_seconds: float = 0.0
    """Before the onset, or in all if there is no incident. Declared backlog windows are left out."""
    reports: list = field(default_factory=list)
    """One for each round, where the diagnosis ran during the play."""
    peers: dict = field(default_factory=dict)
    """By name: the same case as another autoscaler played it."""


def play(case, autoscaler=None, read=True):
    """An autoscaler is shown each round as it happens. Without `read`, the rounds have no samples."""
    system, random = case.system, Random(f"sampling {case.seed}")
    restart = case.onset - case.warm_up_seconds
    start = restart - case.earlier_seconds
    n8n = _started(case, start - _time_to_fill(system, start))
    env, played, witness = n8n.env, Played(), _Witness(case, n8n)

    def watch(rounds, until, interval_seconds):
        collectors = Collectors(n8n, case.seed) if read else None
        while True:
            finished, n8n.finished = n8n.finished, []
            played.runs += len(finished)
            rounds.append(witness.round(finished, collectors.read(finished) if read else []))
            if case.incident is None or env.now < case.onset:
                played.worst_wait_seconds = max(played.worst_wait_seconds, _worst_wait(n8n, finished))
            if autoscaler and rounds is played.rounds:
                autoscaler.see(n8n, played)
            next_at = env.now + interval_seconds * random.uniform(1 - JITTER, 1 + JITTER)
            if case.sampled_at:
                next_at = next((at for at in case.sampled_at if at > env.now + 0.001), until + 1)
            if next_at > until:
                return
            env.run(next_at)

    if case.earlier_seconds:
        env.run(start)
        watch(played.earlier, restart, case.earlier_seconds / EARLIER_ROUNDS)
    env.run(restart)
    watch(played.rounds, case.end + case.after_seconds, case.interval_seconds)
    return played


def _time_to_fill(system, at):
    """The model starts empty, and is watched only once its slots are as busy as usual."""
    return 1 + 3 * system.busy_slots(at) / system.rate(at)


def _started(case, now):
    n8n = N8n(case.system, case.seed, now, case.one_stream)
    if not case.arrivals:
        n8n.start_traffic()
    for at, workflow_id in case.arrivals:
        n8n.after(max(0.0, at - now), lambda workflow_id=workflow_id: n8n.trigger(workflow_id))
    for at, workflow in case.edits:
        n8n.after(at - now, lambda workflow=workflow: n8n.edit(workflow))
    if case.incident:
        n8n.env.process(_fault(n8n, case))
    if case.act:
        n8n.after(case.onset + case.act.after_seconds - now, lambda: case.act.do(n8n))
    return n8n


def _fault(n8n, case):
    yield n8n.env.timeout(case.onset - n8n.env.now)
    end = case.incident.begin(n8n)
    yield n8n.env.timeout(case.incident.seconds)
    end()


def _worst_wait(n8n, finished):
    windows = n8n.system.backlog_windows
    return max(
        (
            run.taken - run.enqueued
            for run in finished
            if run.taken - run.enqueued > 1 and not any(window.contains(run.taken) for window in windows)
        ),
        default=0.0,
    )


class _Witness:
    """Notes what is true in the model."""

    def __init__(self, case, n8n):
        self._case, self._n8n, self._meter = case, n8n, Meter(n8n)
        self._ended_badly = self._with_errors = 0
        self._bad_seconds = self._usual_seconds = 0.0

    def round(self, finished, samples):
        n8n, now = self._n8n, self._n8n.env.now
        lines = n8n.waiting.values()
        oldest = max((now - line[0].enqueued for line in lines if line), default=0.0)
        round_ = Round(now, samples, sum(map(len, lines)), oldest, workers=n8n.fleet, ordered=n8n.fleet)
        if self._case.incident and now >= self._case.onset:
            damage = self._damage(finished)
            round_.bad_runs, round_.restarting = damage.ended_badly + damage.overdue, n8n.restarting
            round_.calls_at_limit = sum(s.in_progress for s in n8n.services.values() if s.lanes)
            if now <= self._case.end:
                round_.load, round_.damage = self._meter.load(), damage
        return round_

    def _damage(self, finished):
        n8n, now = self._n8n, self._n8n.env.now
        for run in finished:
            if run.affected and run.stopped >= self._case.onset:
                self._ended_badly += 1
                self._with_errors += run.status == "error"
                self._bad_seconds += run.stopped - (run.started or run.stopped)
                self._usual_seconds += run.workflow.mean_seconds
        overdue = sum(
            run.affected and run.status == "running" and now - run.started > 2 * run.workflow.mean_seconds
            for run in n8n.active.values()
        )
        heap = max((live_heap_bytes(worker, now) for worker in n8n.workers), default=0.0)
        ended = (self._ended_badly, self._with_errors, self._bad_seconds, self._usual_seconds)
        return Damage(*ended, overdue, n8n.refused, n8n.missed, heap)

"""Plays a case in the model, with no diagnosis, and keeps the samples and the truth of each round."""

from dataclasses import dataclass, field
from random import Random

from tests.simulation.model import N8n
from tests.simulation.processes import live_heap_bytes
from tests.simulation.readings import Collectors

EARLIER_ROUNDS = 30
JITTER = 0.25


@dataclass(slots=True)
class Round:
    at: float
    samples: list
    waiting: int
    oldest_wait_seconds: float
    bad_runs: int
    """So far. A failed run counts once it has ended; a slowed one also when it has lasted twice its mean."""


@dataclass
class Played:
    earlier: list = field(default_factory=list)
    rounds: list = field(default_factory=list)
    runs: int = 0
    bad_runs: int = 0
    """This and the next six are as at the end of the fault."""
    bad_seconds: float = 0.0
    usual_seconds: float = 0.0
    """What the bad runs took, and what they would have taken."""
    hung: int = 0
    refused: int = 0
    missed: int = 0
    heap_bytes: float = 0.0
    worst_wait_seconds: float = 0.0
    """Before the onset, or in all if there is no incident. Declared backlog windows are left out."""


def play(case):
    system, random = case.system, Random(f"sampling {case.seed}")
    restart = case.onset - case.warm_up_seconds
    start = restart - case.earlier_seconds
    n8n = N8n(system, case.seed, start - _time_to_fill(system, start))
    env, played = n8n.env, Played()
    if not case.arrivals:
        n8n.start_traffic()
    for at, workflow_id in case.arrivals:
        n8n.after(max(0.0, at - env.now), lambda workflow_id=workflow_id: n8n.trigger(workflow_id))
    for at, workflow in case.edits:
        n8n.after(at - env.now, lambda workflow=workflow: n8n.edit(workflow))
    if case.incident:
        env.process(_fault(n8n, case))
    ended_badly = []

    def watch(until, interval_seconds):
        collectors, rounds = Collectors(n8n, case.seed), []
        while True:
            finished, n8n.finished = n8n.finished, []
            played.runs += len(finished)
            ended_badly.extend(run for run in finished if run.affected)
            rounds.append(_round(n8n, collectors.read(finished), ended_badly))
            if case.incident is None or env.now < case.onset:
                played.worst_wait_seconds = max(played.worst_wait_seconds, _worst_wait(n8n, finished))
            if env.now <= case.end:
                _note_harm(n8n, played, ended_badly)
            next_at = env.now + interval_seconds * random.uniform(1 - JITTER, 1 + JITTER)
            if case.sampled_at:
                next_at = next((at for at in case.sampled_at if at > env.now + 0.001), until + 1)
            if next_at > until:
                return rounds
            env.run(next_at)

    if case.earlier_seconds:
        env.run(start)
        played.earlier = watch(restart, case.earlier_seconds / EARLIER_ROUNDS)
    env.run(restart)
    played.rounds = watch(case.end + case.after_seconds, case.interval_seconds)
    return played


def _time_to_fill(system, at):
    """The model starts empty, and is watched only once its slots are as busy as usual."""
    return 1 + 3 * system.busy_slots(at) / system.rate(at)


def _fault(n8n, case):
    yield n8n.env.timeout(case.onset - n8n.env.now)
    end = case.incident.begin(n8n)
    yield n8n.env.timeout(case.incident.seconds)
    end()


def _overdue(n8n):
    now = n8n.env.now
    return [
        run
        for run in n8n.active.values()
        if run.affected and run.status == "running" and now - run.started > 2 * run.workflow.mean_seconds
    ]


def _round(n8n, samples, ended_badly):
    [queue] = samples[0].reading.queues
    bad_runs = len(ended_badly) + len(_overdue(n8n))
    return Round(n8n.env.now, samples, queue.waiting, queue.oldest_wait_seconds, bad_runs)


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


def _note_harm(n8n, played, ended_badly):
    for run in ended_badly[played.bad_runs :]:
        played.bad_seconds += run.stopped - (run.started or run.stopped)
        played.usual_seconds += run.workflow.mean_seconds
    played.bad_runs, played.hung, played.refused = len(ended_badly), len(_overdue(n8n)), n8n.refused
    played.missed = n8n.missed
    played.heap_bytes = max((live_heap_bytes(worker, n8n.env.now) for worker in n8n.workers), default=0.0)


def _waits(case, played, jobs):
    last = next(round_ for round_ in reversed(played.rounds) if round_.at <= case.end)
    return last.waiting >= jobs and last.oldest_wait_seconds >= case.system.max_wait_seconds / 2


HARMS = {
    "failures": lambda case, played: played.bad_runs >= (6 if case.incident.speed_target == "total" else 15),
    "slowness": lambda case, played: (
        played.bad_runs >= 15
        and played.bad_seconds >= max(2 * played.usual_seconds, played.usual_seconds + played.bad_runs)
    ),
    "backlog": lambda case, played: _waits(case, played, 10),
    "wait": lambda case, played: _waits(case, played, 1),
    "hanging": lambda case, played: played.hung >= 0.8 * case.system.slots,
    "refusals": lambda case, played: played.refused >= 15,
    "crashes": lambda case, played: played.bad_runs >= 3,
    "silence": lambda case, played: played.missed >= 2,
    "memory": lambda case, played: played.heap_bytes >= 0.9 * case.system.heap_limit_bytes,
}
"""What a fault must have done by its end to count as an incident."""


def is_valid(case, played):
    """The healthy time was healthy, and the fault did harm. Both are read from the model alone."""
    calm = played.worst_wait_seconds < case.system.max_wait_seconds / (4 if case.incident else 1.5)
    return calm and (case.incident is None or HARMS[case.incident.harm](case, played))

"""Reads the model as the collectors read a real n8n. The caps are the collectors' own."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import count, islice, zip_longest
from random import Random

from n8n_vitals.model.readings import SLOW_INTERVALS_SECONDS, Sample
from n8n_vitals.model.readings.executions import (
    BUCKETS_SECONDS,
    BackfillReading,
    ExecutionsReading,
    OpenCount,
    PayloadsReading,
    Tally,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import (
    CALLER_WAITING,
    Queue,
    QueueReading,
    RedisReading,
)
from n8n_vitals.model.readings.storage import StorageReading, Table
from tests.simulation import caps
from tests.simulation.processes import fleet_of, probes_of, sessions_of
from tests.simulation.rows import NO_CALLER, definition_of, execution_of, job_of, trace_of
from tests.simulation.stored_runs import past_of
from tests.simulation.system import DAY

PAYLOAD_BYTES = 2000

_REDIS = RedisReading("7.0.15", 2_000_000, 0, "noeviction", 0, 0, "master", False, True, 60.0, 30 * DAY)
_STORAGE = StorageReading(
    tables=(
        Table("execution_entity", 2_000_000, 8192, 2_000_000, 10_000, 100, 0, 0),
        Table("execution_data", 20_000_000, 8192, 500_000, 10_000, 100, 0, 0),
    ),
    database_bytes=40_000_000,
)


class Collectors:
    def __init__(self, n8n, seed):
        self._n8n = n8n
        self._random = Random(f"collectors {seed}")
        self._began = n8n.env.now
        self._read_at = None
        self._counters = (0, 0, 0)
        self._slow_due_at = 0.0
        self._definitions = (-1, None)
        ids = count(1)
        by_rate = sorted(n8n.system.workflows, key=lambda workflow: -workflow.per_second)
        self._pasts = [past_of(n8n.system, w, self._began, self._random, ids) for w in by_rate]

    def read(self, finished):
        """One round of samples, given the runs that finished since the last. The first has the whole
        backfill, which really takes one round for each ten workflows."""
        n8n, now = self._n8n, self._n8n.env.now
        first = self._read_at is None
        elapsed = 0.0 if first else now - self._read_at
        counters = (n8n.created, n8n.enqueued, n8n.departed)
        created, arrived, departed = (
            0 if first else new - old for new, old in zip(counters, self._counters, strict=True)
        )
        self._read_at, self._counters = now, counters
        finished = [] if first else finished
        slow = now >= self._slow_due_at
        if slow:
            self._slow_due_at = now + SLOW_INTERVALS_SECONDS["workflows"] - elapsed / 2
        redis = [self._queue(now, elapsed, arrived, departed), fleet_of(n8n), _REDIS]
        postgres = [
            sessions_of(n8n, self._random),
            *([self._workflows()] if slow else []),
            self._executions(now, elapsed, created, finished),
            self._payloads(now, finished),
            *(self._backfill() if first else []),
            *([_STORAGE] if slow else []),
        ]
        probes = [probes_of(n8n, self._random)] if n8n.system.heap_limit_bytes else []
        return [
            Sample(reading.kind, source, now, 0.005, reading)
            for source, readings in (("redis", redis), ("postgres", postgres), ("n8n", probes))
            for reading in readings
        ]

    def _queue(self, now, elapsed, arrived, departed):
        n8n = self._n8n
        lists = {CALLER_WAITING: n8n.waiting[True], NO_CALLER: n8n.waiting[False]}
        edges = {
            run.id: run
            for runs in lists.values()
            for run in (*islice(runs, caps.EDGE_JOBS), *islice(reversed(runs), caps.EDGE_JOBS))
        }
        active = tuple(job_of(run, now) for run in islice(n8n.active.values(), caps.MAX_ACTIVE_JOBS))
        oldest = {priority: now - runs[0].enqueued if runs else 0.0 for priority, runs in lists.items()}
        queue = Queue(
            waiting=sum(map(len, lists.values())),
            active=len(n8n.active),
            waiting_by_priority={priority: len(runs) for priority, runs in lists.items()},
            active_by_priority=dict.fromkeys(lists, 0) | Counter(job.priority for job in active),
            oldest_wait_seconds=max(oldest.values()),
            oldest_wait_by_priority=oldest,
            oldest_active_seconds=active[0].run_seconds if active else 0.0,
            elapsed_seconds=elapsed,
            arrived=arrived,
            departed=departed,
            workers=len(n8n.workers),
            orphaned=sum(job.worker is None for job in active),
            active_jobs=active,
            waiting_jobs=tuple(job_of(run, now) for _, run in sorted(edges.items())),
        )
        return QueueReading((queue,))

    def _workflows(self):
        if self._definitions[0] != self._n8n.edits:
            definitions = tuple(map(definition_of, self._n8n.workflows.values()))
            self._definitions = (self._n8n.edits, WorkflowsReading(definitions))
        return self._definitions[1]

    def _executions(self, now, elapsed, created, finished):
        n8n = self._n8n
        # n8n 1.x deletes the row of an unsaved run at once. 2.x only marks it as deleted.
        rows = [run for run in finished if run.saved or n8n.system.n8n_major > 1]
        counted = list(islice(n8n.open.values(), caps.MAX_OPEN))
        counts = Counter((run.workflow.id, run.status, run.workflow.mode) for run in counted)
        new = [run for run in counted if run.status == "new"]
        del new[caps.NEW_AT_EACH_END : -caps.NEW_AT_EACH_END]
        running = sorted((r for r in n8n.active.values() if r.status == "running"), key=lambda r: r.started)
        sampled = self._random.sample(rows, caps.MAX_FINISHED) if len(rows) > caps.MAX_FINISHED else rows
        return ExecutionsReading(
            n8n_major=n8n.system.n8n_major,
            open_counts=tuple(OpenCount(*key, number) for key, number in sorted(counts.items())),
            open_counts_capped=len(n8n.open) > caps.MAX_OPEN,
            open=tuple(execution_of(run, now) for run in new + running[: caps.MAX_RUNNING]),
            elapsed_seconds=elapsed,
            created=created,
            tallies=self._tallies(finished) if elapsed else self._last_successes(),
            finished=tuple(execution_of(run, now) for run in sorted(sampled, key=lambda run: run.id)),
        )

    def _last_successes(self):
        """n8n's statistics know of unsaved runs too."""
        tallies = []
        for past in self._pasts:
            workflow = self._n8n.workflows[past.workflow_id]
            if workflow.period_seconds:
                at = workflow.next_due(self._began) - workflow.period_seconds
            elif workflow.saves_successes:
                at = max(past.recent_starts_at, default=None)
            else:
                at = workflow.per_second and self._began - self._random.expovariate(workflow.per_second)
            if at:
                tallies.append(Tally(workflow.id, last_success_at=at, last_run_at=at))
        return tuple(tallies)

    def _tallies(self, finished):
        tallies = []
        for workflow_id, runs in sorted(_by_workflow(finished).items()):
            timed = [r for r in runs if r.started and (r.saved or self._n8n.system.n8n_major > 1)]
            successes = [run.stopped for run in runs if run.status == "success"]
            waits = [run.started - run.created for run in timed]
            lengths = [run.stopped - run.started for run in timed]
            tallies.append(
                Tally(
                    workflow_id,
                    succeeded=len(successes),
                    failed=len(runs) - len(successes),
                    wait_buckets=_histogram(waits),
                    wait_sum_seconds=sum(waits),
                    run_buckets=_histogram(lengths),
                    run_sum_seconds=sum(lengths),
                    stored_bytes=PAYLOAD_BYTES * sum(run.saved for run in runs),
                    last_success_at=max(successes, default=None),
                )
            )
        return tuple(tallies)

    def _payloads(self, now, finished):
        saved = [run for run in finished if run.saved]
        if len(saved) > caps.MAX_TRACES:
            self._random.shuffle(saved)
        groups = _by_workflow(saved)
        turns = (run for turn in zip_longest(*groups.values()) for run in turn if run)
        chosen = sorted(islice(turns, caps.MAX_TRACES), key=lambda run: run.id)
        read = Counter(run.workflow.id for run in chosen)
        return PayloadsReading(
            tuple(trace_of(run, now) for run in chosen),
            dict.fromkeys(groups, PAYLOAD_BYTES),
            weights={id: len(groups[id]) / runs for id, runs in read.items() if len(groups[id]) > runs},
        )

    def _backfill(self):
        pasts = [past for past in self._pasts if past.recent_starts_at or past.succeeded]
        return [
            BackfillReading(tuple(pasts[first:last]), done=last >= len(pasts))
            for first in range(0, max(1, len(pasts)), caps.WORKFLOWS_A_READING)
            for last in [first + caps.WORKFLOWS_A_READING]
        ]


def _by_workflow(runs):
    groups = defaultdict(list)
    for run in runs:
        groups[run.workflow.id].append(run)
    return groups


def _histogram(times):
    buckets = {}
    for seconds in times:
        bucket = bisect_left(BUCKETS_SECONDS, seconds)
        buckets[bucket] = buckets.get(bucket, 0) + 1
    return buckets

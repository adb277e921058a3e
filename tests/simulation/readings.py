"""Reads the model as the collectors read a real n8n. The caps are the collectors' own."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import count, islice, zip_longest
from random import Random

from n8n_vitals.model.readings import SLOW_INTERVALS_SECONDS, Sample
from n8n_vitals.model.readings.connections import Client, Limit, SessionsReading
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
    FleetReading,
    Instance,
    Queue,
    QueueReading,
    RedisReading,
)
from n8n_vitals.model.readings.storage import StorageReading, Table
from tests.simulation import caps
from tests.simulation.rows import NO_CALLER, definition_of, execution_of, job_of, trace_of
from tests.simulation.stored_runs import past_of
from tests.simulation.system import DAY

PAYLOAD_BYTES = 2000
PING_SECONDS = 2.0
QUICK_LOOKS = 9
VERSIONS = {1: "1.123.81", 2: "2.40.7"}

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
        redis = [self._queue(now, elapsed, arrived, departed), self._fleet(), _REDIS]
        postgres = [
            self._sessions(now),
            *([self._workflows()] if slow else []),
            self._executions(now, elapsed, created, finished),
            self._payloads(now, finished),
            *(self._backfill() if first else []),
            *([_STORAGE] if slow else []),
        ]
        return [
            Sample(reading.kind, source, now, 0.005, reading)
            for source, readings in (("redis", redis), ("postgres", postgres))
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
            workers_with_room=sum(worker.active < n8n.system.concurrency for worker in n8n.workers),
            orphaned=0,
            active_jobs=active,
            waiting_jobs=tuple(job_of(run, now) for _, run in sorted(edges.items())),
        )
        return QueueReading((queue,))

    def _fleet(self):
        n8n, instances = self._n8n, ()
        if n8n.system.n8n_major > 1:
            workers = sorted(n8n.workers, key=lambda worker: worker.number)
            instances = (
                Instance("main/0", "main", VERSIONS[2], self._began - DAY),
                *(Instance(f"worker-{w.number}/0", "worker", VERSIONS[2], w.started) for w in workers),
            )
        return FleetReading(1, 0, len(n8n.workers), instances)

    def _sessions(self, now):
        n8n = self._n8n
        pools = {0: n8n.main_pool} | {worker.number: worker.pool for worker in n8n.workers}
        clients = [self._client(number, pool, now) for number, pool in sorted(pools.items())]
        clients.append(Client("vitals", "n8n-vitals", "10.1.0.1", "n8n", "vitals", 2, {"idle": 2}))
        limit = max(100, 5 * n8n.system.pool_size * (n8n.system.workers + 1))
        return SessionsReading(
            max_connections=limit,
            limits=(Limit("server", limit - 3, sum(client.sessions for client in clients)),),
            clients=tuple(clients),
            longest_seconds={"idle": PING_SECONDS},
            n8n_user="n8n",
            database="n8n",
        )

    def _client(self, number, pool, now):
        """A connection in use is between two statements: the server sees it idle for under a round trip."""
        random, trip = self._random.random, pool.round_trip_seconds
        size, busy = len(pool.free_at), sum(free_at > now for free_at in pool.free_at)
        quiet = random() * trip if busy else min(now - max(pool.free_at), random() * PING_SECONDS)
        if busy == size:
            looks = [now + 0.02 * look for look in range(QUICK_LOOKS)]
            idle = tuple(max(at - pool.free_at[0], trip * max(random(), random())) for at in looks)
        else:
            looks, idle = [now], (max(quiet, min(now - pool.free_at[0], PING_SECONDS * (1 + random()))),)
        turnarounds = tuple(trip * random() for at in looks for free_at in pool.free_at if free_at > at)
        states = {"idle": size - busy // 2} | ({"idle in transaction": busy // 2} if busy > 1 else {})
        address = f"10.0.{number // 250}.{number % 250 + 1}"
        return Client("n8n", "", address, "n8n", "n8n", size, states, 0, quiet, idle, turnarounds)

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
            if workflow.saves_successes:
                at = max(past.recent_starts_at, default=None)
            elif workflow.period_seconds:
                at = workflow.next_due(self._began) - workflow.period_seconds
            else:
                at = workflow.per_second and self._began - self._random.expovariate(workflow.per_second)
            if at:
                tallies.append(Tally(workflow.id, last_success_at=at))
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
        return PayloadsReading(tuple(trace_of(r, now) for r in chosen), dict.fromkeys(groups, PAYLOAD_BYTES))

    def _backfill(self):
        pasts = [past for past in self._pasts if past.recent_starts_at]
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

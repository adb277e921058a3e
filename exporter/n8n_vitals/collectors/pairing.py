"""Notices when our settings name the Redis of one n8n and the database of another.

Each half then looks like an outage of the other. So once it is shown, the queue is reported as a source
that is set up wrongly, and nothing is judged from it. One job that has its row settles the matter for good.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from n8n_vitals.collectors.runner import CollectionError, Collector
from n8n_vitals.model.readings import Gap, Reading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import QueueReading
from n8n_vitals.settings import PostgresTarget, RedisTarget

ENOUGH = 3
"""Jobs or executions. Fewer could be the remains of a crash or of a deleted workflow."""
READINGS_TO_APPEAR = 2
"""The two sources are read by different threads, so what one shows, the other may show a reading later."""
QUEUED_MODES = ("webhook", "trigger")


class Pairing:
    def __init__(self, redis: RedisTarget, postgres: PostgresTarget) -> None:
        self._redis, self._postgres = redis, postgres
        self._lock = threading.Lock()
        self._settled = False
        self._looks = 0
        self._queue_moved = self._database_moved = False
        self._arrivals = 0
        self._arrivals_by_reading = deque[int](maxlen=READINGS_TO_APPEAR + 1)
        self._readings = deque[ExecutionsReading](maxlen=2 * READINGS_TO_APPEAR)
        self._jobs: dict[int, tuple[str, int]] = {}
        """By execution id: the workflow, and the readings of the database since the job was first seen."""
        self._foreign_jobs: set[int] = set()
        self._read_since_first_look = False
        self._unqueued_runs: dict[int, int] = {}
        """By execution id: our number of looks at the queue when the run was seen to have succeeded."""

    def observed(self, collector: Collector) -> Collector:
        """The same collector, with its readings passing through here if they matter."""
        observers: dict[str, Callable[[Any], Reading]] = {
            "queue": self._saw_queue,
            "executions": self._saw_executions,
        }
        observe = observers.get(collector.name)
        return _Observed(collector.name, collector, observe) if observe else collector

    def _saw_queue(self, reading: QueueReading) -> QueueReading:
        with self._lock:
            if self._settled or not reading.queues:
                return reading
            for queue in reading.queues:
                self._arrivals += queue.arrived
                # Without an elapsed time the counter was reset, and jobs may have come and gone unseen.
                self._queue_moved |= bool(queue.arrived or queue.active or queue.waiting)
                self._queue_moved |= bool(self._looks and not queue.elapsed_seconds)
                for job in (*queue.active_jobs, *queue.waiting_jobs):
                    if job.execution_id and job.workflow_id and len(self._jobs) < 1000:
                        self._jobs.setdefault(job.execution_id, (job.workflow_id, 0))
            self._looks += 1
            if evidence := self._evidence():
                raise CollectionError("missing", self._message(evidence), disconnected=True)
            return reading

    def _saw_executions(self, reading: ExecutionsReading) -> ExecutionsReading:
        with self._lock:
            if not self._settled:
                self._readings.append(reading)
                self._compare_jobs(reading)
                self._compare_activity(reading)
            # Jobs have lost their rows only if jobs are known to have rows in this database.
            return reading if self._settled else replace(reading, jobs_without_row=())

    def _compare_jobs(self, reading: ExecutionsReading) -> None:
        rows = {(run.id, run.workflow_id) for r in self._readings for run in (*r.open, *r.finished)}
        self._settled = any((id, workflow_id) in rows for id, (workflow_id, _) in self._jobs.items())
        # A run that is not saved may leave no row to see, but n8n's statistics still count it.
        running = {item.workflow_id for r in self._readings for item in r.open_counts}
        running |= {t.workflow_id for r in self._readings for t in r.tallies}
        running |= {workflow_id for _, workflow_id in rows}
        due = {id: workflow for id, (workflow, age) in self._jobs.items() if age >= READINGS_TO_APPEAR}
        if len(self._foreign_jobs) < ENOUGH:
            self._foreign_jobs.update(reading.jobs_without_row)
            if reading.outcomes_exact:
                self._foreign_jobs.update(id for id, workflow in due.items() if workflow not in running)
        self._jobs = {id: (workflow, age + 1) for id, (workflow, age) in self._jobs.items() if id not in due}

    def _compare_activity(self, reading: ExecutionsReading) -> None:
        self._arrivals_by_reading.append(self._arrivals)
        counted = any(tally.succeeded or tally.failed for tally in reading.tallies)
        self._database_moved |= bool(reading.created or reading.finished or counted)
        # Nor is its stillness of any weight if runs may go uncounted, or if it was out of sight for a while.
        self._database_moved |= not reading.outcomes_exact
        self._database_moved |= not reading.elapsed_seconds and self._arrivals > 0
        # If the queue was empty at our first look, whatever succeeds after it must have arrived in it.
        if self._read_since_first_look and len(self._unqueued_runs) < ENOUGH:
            for run in reading.finished:
                if run.mode in QUEUED_MODES and run.status == "success":
                    self._unqueued_runs[run.id] = self._looks
        self._read_since_first_look = self._looks > 0

    def _evidence(self) -> str | None:
        if len(self._foreign_jobs) >= ENOUGH:
            return "none of the jobs in that queue has an execution in that database"
        if not self._database_moved and self._arrivals_before() >= ENOUGH:
            return "jobs arrive in that queue, but no execution is created in that database"
        unqueued = sum(look + READINGS_TO_APPEAR <= self._looks for look in self._unqueued_runs.values())
        if not self._queue_moved and unqueued >= ENOUGH:
            return "executions succeed in that database, but no job passes through that queue"
        return None

    def _arrivals_before(self) -> int:
        """Those that the database has had time to show."""
        is_full = len(self._arrivals_by_reading) > READINGS_TO_APPEAR
        return self._arrivals_by_reading[0] if is_full else 0

    def _message(self, evidence: str) -> str:
        redis, postgres = self._redis, self._postgres
        of_redis = dict.fromkeys((redis.names.address, redis.names.database, "QUEUE_BULL_PREFIX"))
        of_postgres = dict.fromkeys((postgres.names.address, postgres.names.database, "DB_POSTGRESDB_SCHEMA"))
        return (
            f"Redis at {redis.address} and the database {postgres.parameters['dbname']} at "
            f"{postgres.address} seem to belong to different n8n deployments: {evidence}. Give n8n-vitals "
            "the same settings as n8n's main, which needs EXECUTIONS_MODE=queue. "
            f"For Redis, check {', '.join(of_redis)}. For the database, check {', '.join(of_postgres)}."
        )


@dataclass(slots=True)
class _Observed:
    name: str
    collector: Collector
    observe: Callable[[Any], Reading]

    def collect(self, gaps: list[Gap]) -> Reading:
        return self.observe(self.collector.collect(gaps))

"""Feeds the diagnosis a reading of each kind every five seconds. A test spells out only what is amiss."""

from dataclasses import replace
from itertools import count

from n8n_vitals.diagnosis import Analyst
from n8n_vitals.model.deployment import Deployment, Figure
from n8n_vitals.model.readings import Failure, Sample
from n8n_vitals.model.readings.connections import Client, Limit, SessionsReading
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import FleetReading, Job, Queue, QueueReading, RedisReading
from n8n_vitals.model.readings.storage import StorageReading, Table

MONDAY = 1_797_811_200.0
"""2026-12-21T00:00:00Z."""
HOUR, DAY = 3600, 86400
START = MONDAY + 2 * DAY + 10 * HOUR + 600

SOURCES = {"queue": "redis", "fleet": "redis", "redis": "redis", "probes": "n8n", "pooler": "pgbouncer"}
SYNC = Workflow("w1", "sync", active=True, timeout_seconds=60, steps=(Step("Call", host="api.example"),))


def n8n_client(number, **fields):
    healthy = {"sessions": 2, "states": {"idle": 2}, "quiet_seconds": 0.5, "idle_seconds": (1.5,)}
    return Client("n8n", "", f"10.0.0.{number}", "n8n", "n8n", **healthy | fields)


def sessions(*others, n8n=None, usable=97, scope="server", **fields):
    clients = (*(n8n if n8n is not None else map(n8n_client, (1, 2, 3))), *others)
    limit = Limit(scope, usable, sum(client.sessions for client in clients))
    return SessionsReading(100, (limit,), clients, n8n_user="n8n", database="n8n", **fields)


def stranger(held, state="idle", user="bi", name="reports"):
    return Client(user, name, "10.0.0.50", "n8n", "other", held, {state: held})


def queue(**fields):
    return QueueReading((Queue(**{"workers": 2, "oldest_wait_seconds": 0.0, "elapsed_seconds": 5} | fields),))


def storage(*tables, **fields):
    return StorageReading(tables or (Table("execution_entity", 10**6),), **fields)


HEALTHY = (
    queue(),
    FleetReading(1, 0, 2),
    RedisReading(used_bytes=10**6, max_bytes=0, eviction_policy="noeviction", role="master"),
    sessions(),
    ExecutionsReading(2, elapsed_seconds=5),
    PayloadsReading(),
    BackfillReading(done=True),
    WorkflowsReading((SYNC,)),
    storage(),
)


class Watch:
    def __init__(self, now=START, **deployment):
        self.deployment = Deployment(**{"concurrency": Figure(5, "configured")} | deployment)
        self.analyst = Analyst(self.deployment)
        self.now, self.reports = now, []
        self.usual = {reading.kind: reading for reading in HEALTHY}
        self.queued_at, self._running = [], []
        self._ids = count(1)

    def always(self, *readings):
        self.usual |= {reading.kind: reading for reading in readings}
        return self

    def see(self, *readings, seconds=5, **failures):
        """`failures` gives the kind of failure by collector. Returns the last report."""
        for _ in range(seconds // 5):
            self.now += 5
            for kind, reading in (self.usual | {reading.kind: reading for reading in readings}).items():
                sample = Sample(
                    kind, SOURCES.get(kind, self.deployment.database_type), self.now, reading=reading
                )
                if kind in failures:
                    sample = replace(sample, reading=None, failure=Failure(failures[kind], f"{kind} failed"))
                if sample.source in self.deployment.sources:
                    self.analyst.observe(sample)
            self.reports.append(self.analyst.tick(self.now))
        return self.reports[-1]

    def traffic(
        self, *readings, seconds, per_second=2.0, takes=(1.0,), workers=2, overhead=0.0, failures=None, **run
    ):
        """Calls of `sync` at a rate, whose runs take these times in turn. What the slots cannot do waits."""
        mean_seconds, slots = sum(takes) / len(takes) + overhead, 5 * workers
        for _ in range(seconds // 5):
            arrived = round(5 * per_second)
            self.queued_at += [self.now + 5 * (number + 1) / arrived for number in range(arrived)]
            departed = min(len(self.queued_at), round(5 * slots / mean_seconds))
            del self.queued_at[:departed]
            waiting = len(self.queued_at)
            active = slots if waiting else min(slots, round(per_second * mean_seconds))
            oldest = self.now + 5 - self.queued_at[0] if waiting else 0.0
            jobs = self._in_slots(active, departed, min(takes), workers)
            ends = (Job(0, 0, "w1", 100, oldest), Job(1, 1, "w1", 100, 0.0 if arrived else oldest))
            flow = queue(
                waiting=waiting,
                active=active,
                arrived=arrived,
                departed=departed,
                workers=workers,
                oldest_wait_seconds=oldest,
                active_jobs=tuple(jobs),
                waiting_jobs=ends if waiting else (),
            )
            ran = self._finished(departed, takes, oldest, **run)
            fleet = sessions(n8n=[n8n_client(number) for number in range(1, workers + 2)])
            self.see(flow, fleet, *ran, *readings, **failures or {})
        return self.reports[-1]

    def _in_slots(self, active, departed, seconds, workers):
        """The jobs that did not depart are still there, five seconds older."""
        kept = [replace(job, run_seconds=job.run_seconds + 5) for job in self._running[departed:][:active]]
        new = [
            Job(job_id, job_id, "w1", 100, run_seconds=min(seconds, 5) / 2)
            for _, job_id in zip(range(active - len(kept)), self._ids, strict=False)
        ]
        self._running = [replace(job, worker=f"k{n % workers}") for n, job in enumerate(kept + new)]
        return self._running

    def _finished(self, runs, takes, waited, code=None, bad=0.0, startup=0.01, saved=True, **node):
        traces = []
        for number in range(runs):
            run_id, failed = next(self._ids), int((number + 1) * bad) > int(number * bad)
            took = takes[run_id % len(takes)]
            stamps = (self.now - took - waited, self.now - took, self.now)
            run = Execution(run_id, "w1", "error" if failed else "success", "webhook", *stamps)
            fields = {"kind": "call", "host": "api.example", "code": code if failed else None} | node
            step = NodeTrace("Call", seconds=took - startup, failed=failed, **fields)
            traces.append(Trace(run, startup, (step,), "node" if failed else None))
        failures = sum(trace.error is not None for trace in traces)
        kept = tuple(trace for trace in traces if saved or trace.error)
        tallies = (Tally("w1", runs - failures, failures),)
        finished = tuple(trace.execution for trace in kept)
        rows = ExecutionsReading(2, elapsed_seconds=5, created=runs, tallies=tallies, finished=finished)
        return rows, PayloadsReading(kept)

    def restart(self, after_seconds=10):
        self.analyst = Analyst(self.deployment, self.analyst.memory())
        self.now += after_seconds

    def ever(self):
        """Every finding above `info` so far."""
        return {finding_id for report in self.reports for finding_id in loud(report)}


def seasoned(**deployment):
    """A watch that has seen half a minute of normal traffic."""
    watch = Watch(**deployment)
    watch.traffic(seconds=30)
    return watch


def loud(report):
    return [finding.id for finding in report.findings if finding.severity != "info"]


def advice(finding):
    return " ".join((*finding.do, *finding.commands))


def desired(report):
    return report.scales[0].desired_workers if report.scales else None

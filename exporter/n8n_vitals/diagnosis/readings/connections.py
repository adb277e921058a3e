"""n8n's database connections: its processes, their pools, and the budget against the server's limits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from n8n_vitals.diagnosis.readings.clients import identity, n8n_clients
from n8n_vitals.diagnosis.readings.pool_sizes import PoolSizes, beyond_pools
from n8n_vitals.diagnosis.readings.queues import OUTSIDE_THE_QUEUE, QueueSeries
from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.diagnosis.stats import quantile, ratio
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.connections import Client, SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.report import Budget, Pool

NEARLY_FULL = 0.85
LOOK_SECONDS = 22.0
LAG_SPAN_SECONDS = 35.0
LAG_SECONDS = 1.5
"""Healthy, a job follows its row within milliseconds, or 0.7 s over a slow link."""
LONGEST_TRIP_SECONDS = 0.25
"""A longer turnaround is more often a busy event loop than a distant server, so it excuses no idle time."""


def count_processes(view: View) -> dict[str, int] | None:
    """By role. Where the fleet's channels cannot be read, one main is assumed."""
    if view.deployment.mode == "regular":
        return {"main": 1}
    fleet = view.fleet or FleetReading()
    workers = [queue.workers for queue in view.queues]
    if not workers or None in workers:
        return None
    return {
        "main": 1 if fleet.mains is None else fleet.mains,
        "webhook": fleet.webhooks or 0,
        "worker": sum(count or 0 for count in workers),
    }


def is_pooled(view: View) -> bool:
    return "pgbouncer" in view.deployment.sources or bool(view.sessions and view.sessions.via_pooler)


@dataclass(frozen=True, slots=True)
class PoolUse:
    client: Client
    size: Figure | None
    looks: int
    busy_ratio: float | None
    round_trip_seconds: float | None
    active_ratio: float
    """Share of its sessions' sightings in which PostgreSQL was working on a statement."""
    short_idle_seconds: float
    """The lower quartile of the looks."""

    @property
    def evenly_delayed(self) -> bool:
        """Distance delays every statement alike. A process short of CPU is quick between its stalls."""
        return self.short_idle_seconds >= 0.45 * (self.round_trip_seconds or 0.0)

    @property
    def saturated(self) -> bool:
        """It holds its whole pool, and in nearly every look none of it had been left idle."""
        whole = self.size is None or self.client.sessions >= self.size.value
        return whole and self.looks >= 16 and (self.busy_ratio or 0) >= 0.85

    def summary(self, exhausted: bool) -> Pool:
        address, name = identity(self.client)
        return Pool(address, name, self.client.sessions, self.size, self.busy_ratio, exhausted)


def measure_pools(view: View, sizes: PoolSizes) -> list[PoolUse]:
    if view.sessions is None or not view.sessions.states_visible:
        return []
    sightings: defaultdict[tuple[str, str], list[Client]] = defaultdict(list)
    for reading in view.recent(SessionsReading, LOOK_SECONDS):
        for client in n8n_clients(reading):
            sightings[identity(client)].append(client)
    return [_use(sightings[identity(c)] or [c], sizes.of(c)) for c in n8n_clients(view.sessions)]


def _use(sightings: Sequence[Client], size: Figure | None) -> PoolUse:
    turnarounds = [seconds for client in sightings for seconds in client.turnaround_seconds]
    round_trip = quantile(turnarounds, 0.9) if len(turnarounds) >= 5 else None
    allowance = min(LONGEST_TRIP_SECONDS, 1.5 * (round_trip or 0.0)) + 0.004
    idle = [client.idle_seconds for client in sightings if client.idle_seconds]
    shares = [sum(seconds <= allowance for seconds in looks) / len(looks) for looks in idle]
    return PoolUse(
        client=sightings[-1],
        size=size,
        looks=sum(map(len, idle)),
        busy_ratio=sum(shares) / len(shares) if shares else None,
        round_trip_seconds=round_trip,
        active_ratio=ratio(
            sum(client.states.get("active", 0) for client in sightings),
            sum(client.sessions for client in sightings),
        ),
        short_idle_seconds=quantile([seconds for looks in idle for seconds in looks], 0.25) or 0.0,
    )


def enqueue_lag_seconds(view: View, backlogs: Sequence[QueueSeries]) -> float | None:
    """From a row's creation to its job's, where that has stayed high. On 2.x it includes the wait for a
    pooled connection. A burst delays only its own few seconds, so it must show in three stretches of five."""
    lags = _lags_of_jobs(view, backlogs)
    newest_at, newest_lag = max(lags.values(), default=(0.0, 0.0))
    if view.now - newest_at > 20 or newest_lag >= 0.5:
        lags = _lags_of_rows(view, backlogs) | lags
    stretches: defaultdict[int, list[float]] = defaultdict(list)
    for enqueued_at, lag in lags.values():
        if view.now - enqueued_at <= LAG_SPAN_SECONDS:
            stretches[int(enqueued_at // 5)].append(lag)
    medians = sorted(median(stretches[key]) for key in sorted(stretches)[-5:])
    return medians[-3] if len(medians) >= 3 else None


def _lags_of_jobs(view: View, backlogs: Sequence[QueueSeries]) -> dict[int, tuple[float, float]]:
    lags = {}
    for at, queue in (point for backlog in backlogs for point in backlog.last(LAG_SPAN_SECONDS)):
        for job in (*queue.active_jobs, *queue.waiting_jobs):
            run = view.rows.get(job.execution_id or 0)
            if run and run.created_stamp and job.enqueued_stamp and job.age_seconds is not None:
                lag = job.enqueued_stamp - run.created_stamp
                if not run.resumed and 0 <= lag < 60:
                    lags[run.id] = (at - job.age_seconds, lag)
    return lags


def _lags_of_rows(view: View, backlogs: Sequence[QueueSeries]) -> dict[int, tuple[float, float]]:
    """Short jobs are seldom seen in the queue. While nothing waits there, a row's wait is the lag.

    That spans two hosts' clocks and the worker's pick-up, so the shortest wait of all is taken off."""
    lags = {}
    runs = [run for reading in view.recent(ExecutionsReading, 300) for run in reading.finished]
    queued = (run.wait_seconds for run in runs if run.mode not in OUTSIDE_THE_QUEUE)
    shortest = min((seconds for seconds in queued if seconds is not None), default=0.0)
    for at, reading in view.window.series(ExecutionsReading, view.now - LAG_SPAN_SECONDS):
        for run in reading.finished:
            if run.wait_seconds is None or run.run_seconds is None or run.mode in OUTSIDE_THE_QUEUE:
                continue
            started_at = at - (run.age_seconds or 0.0) - run.run_seconds
            since, until = started_at - run.wait_seconds - 6, started_at + 6
            around = [q for backlog in backlogs for seen_at, q in backlog.series if since <= seen_at <= until]
            if around and not any(queue.waiting for queue in around):
                lags[run.id] = (started_at, run.wait_seconds - shortest)
    return lags


def measure_budget(view: View, processes: dict[str, int] | None, pool_sizes: PoolSizes) -> Budget | None:
    if view.sessions is None or not view.sessions.limits or processes is None:
        return None
    if is_pooled(view) and not (view.pooler and view.pooler.pool_size):
        return None
    sizes = {role: pool_sizes.by_role[role] for role in processes}
    pooler_size = view.pooler.pool_size if view.pooler else None
    pools = pooler_size or sum(count * sizes[role].value for role, count in processes.items())
    clients = n8n_clients(view.sessions)
    own = sum(client.sessions for client in clients)
    limit = min(view.sessions.limits, key=lambda limit: limit.usable - limit.used)
    others, headroom = max(0, limit.used - own), view.deployment.connection_headroom
    beyond = max(0, own - pools) if pooler_size else beyond_pools(pool_sizes, processes, clients)
    needed = pools + beyond + others + headroom
    fit = None
    if pooler_size is None and "worker" in processes:
        fit = max(0, processes["worker"] + (limit.usable - needed) // sizes["worker"].value)
    return Budget(
        processes, sizes, others, headroom, needed, limit.usable, limit.scope, fit, pooler_size, beyond
    )


def largest_pool(budget: Budget) -> int:
    """The largest pool size that every process could have within the budget."""
    return (budget.limit - budget.others - budget.headroom) // max(1, sum(budget.processes.values()))


def is_refused(view: View) -> bool:
    failures = view.failures("sessions")[:1] + view.failures("executions")[:1]
    return any(failure.kind == "full" for failure in failures)


def is_full(view: View) -> bool:
    """Pools close and reopen connections all the time, so one free place is no relief."""
    limits = [reading.tightest_limit for reading in view.recent(SessionsReading, 12)]
    return is_refused(view) or any(limit and limit.used >= limit.usable - 1 for limit in limits)

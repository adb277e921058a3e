"""The figures that are charted over time, and how a tick yields them.

Each is a column of the `points` table, so a name keeps its meaning for good. Queues are added up.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from n8n_vitals.model.readings.connections import PoolerReading, SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.snapshot import Snapshot

STATUS_LEVELS = {"ok": 0, "unknown": 1, "warning": 2, "critical": 3}

SERIES: dict[str, Literal["avg", "max"]] = {
    "status_level": "max",
    "waiting": "max",
    "oldest_wait_seconds": "max",
    "active": "avg",
    "slots": "avg",
    "workers": "avg",
    "desired_workers": "avg",
    "arrivals_per_second": "avg",
    "departures_per_second": "avg",
    "slot_seconds": "avg",
    "drain_seconds": "avg",
    "succeeded_per_second": "avg",
    "failed_per_second": "avg",
    "connections_active": "avg",
    "connections_idle": "avg",
    "connections_idle_in_transaction": "avg",
    "connections_unknown": "avg",
    "connections_n8n": "avg",
    "connections_others": "avg",
    "connections_used": "max",
    "connections_limit": "avg",
    "lock_waits": "max",
    "pool_busy_ratio": "max",
    "pooler_clients_waiting": "max",
    "execution_entity_bytes": "avg",
    "execution_data_bytes": "avg",
    "binary_data_bytes": "avg",
    "database_bytes": "avg",
    "all_bytes": "avg",
    "sqlite_wal_bytes": "max",
    "dead_rows": "avg",
    "pruning_lag_seconds": "max",
    "redis_used_bytes": "max",
    "redis_max_bytes": "avg",
    "slots_used_ratio": "max",
}
"""With how several ticks become one point. `connections_used` and `_limit` are of the tightest limit."""

USED_RATIOS = {
    "slots": "coalesce(slots_used_ratio, min(1, active / slots))",
    "connections": "connections_used / connections_limit",
    "redis_memory": "redis_used_bytes / redis_max_bytes",
}
"""By limit: the most of it that was used within a point, in SQL. Older points have only a mean of slots."""

_STATES = {
    "active": "connections_active",
    "fastpath function call": "connections_active",
    "idle": "connections_idle",
    "idle in transaction": "connections_idle_in_transaction",
    "idle in transaction (aborted)": "connections_idle_in_transaction",
}

Figures = Iterator[tuple[str, float | None]]


def point_of(snapshot: Snapshot) -> dict[str, float]:
    """The figures that are known."""
    figures = dict(_of_report(snapshot.report))
    if executions := snapshot.reading(ExecutionsReading):
        figures.update(_of_executions(executions))
    if sessions := snapshot.reading(SessionsReading):
        figures.update(_of_sessions(sessions))
    if storage := snapshot.reading(StorageReading):
        figures.update(_of_storage(storage))
    if pooler := snapshot.reading(PoolerReading):
        figures["pooler_clients_waiting"] = pooler.clients_waiting
    if redis := snapshot.reading(RedisReading):
        figures.update(redis_used_bytes=redis.used_bytes, redis_max_bytes=redis.max_bytes or None)
    return {
        name: value
        for name, value in figures.items()
        if name in SERIES and value is not None and math.isfinite(value)
    }


def _combined(values: Iterable[float | None], how: Callable[[list[float]], float] = sum) -> float | None:
    known = [value for value in values if value is not None]
    return how(known) if known else None


def _of_report(report: Report) -> Figures:
    yield "status_level", STATUS_LEVELS[report.status]
    for name in ("waiting", "active", "slots", "workers", "arrivals_per_second", "departures_per_second"):
        yield name, _combined(getattr(flow, name) for flow in report.flows)
    for name in ("oldest_wait_seconds", "slot_seconds", "drain_seconds"):
        yield name, _combined((getattr(flow, name) for flow in report.flows), max)
    yield "slots_used_ratio", _combined((min(1, f.active / f.slots) for f in report.flows if f.slots), max)
    yield "desired_workers", _combined(scale.desired_workers for scale in report.scales)
    yield "pool_busy_ratio", _combined((pool.busy_ratio for pool in report.pools), max)
    yield "pruning_lag_seconds", report.pruning_lag_seconds


def _of_executions(reading: ExecutionsReading) -> Figures:
    if reading.elapsed_seconds > 0:
        yield (
            "succeeded_per_second",
            sum(tally.succeeded for tally in reading.tallies) / reading.elapsed_seconds,
        )
        yield "failed_per_second", sum(tally.failed for tally in reading.tallies) / reading.elapsed_seconds


def _of_sessions(reading: SessionsReading) -> Figures:
    counts = Counter[str]()
    for client in reading.clients:
        counts["connections_n8n" if client.owner == "n8n" else "connections_others"] += client.sessions
        for state, count in client.states.items():
            counts[_STATES.get(state, "connections_unknown")] += count
    for name in (*_STATES.values(), "connections_unknown", "connections_n8n", "connections_others"):
        yield name, counts[name]
    if reading.states_visible:
        yield "lock_waits", sum(client.lock_waits for client in reading.clients)
    if reading.limits:
        tightest = min(reading.limits, key=lambda limit: limit.usable - limit.used)
        yield "connections_used", tightest.used
        yield "connections_limit", tightest.usable


def _of_storage(reading: StorageReading) -> Figures:
    for table in reading.tables:
        yield f"{table.name}_bytes", table.total_bytes
    yield "database_bytes", reading.database_bytes
    yield "sqlite_wal_bytes", reading.sqlite.wal_bytes if reading.sqlite else None
    yield (
        "dead_rows",
        _combined(rows for table in reading.tables for rows in (table.dead_rows, table.toast_dead_rows)),
    )

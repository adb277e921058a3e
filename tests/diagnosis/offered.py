"""A case for each command that a finding can offer."""

from dataclasses import replace
from functools import cache

from n8n_vitals.model.deployment import RETENTION_LIMITS, Retention
from n8n_vitals.model.readings.connections import Session
from n8n_vitals.model.readings.queue import QueueReading, RedisReading
from n8n_vitals.model.readings.storage import DataTable, DataTables, OtherTable, Table
from tests.diagnosis.watch import DAY, Watch, n8n_client, queue, sessions, storage, stranger

AWKWARD = """o'brien "ops" \\ 100%"""
"""A name for a role and an application that needs every kind of quoting."""

KNOWN = Retention(given=tuple(RETENTION_LIMITS.values()))


@cache
def findings_with_commands():
    other = {"user": AWKWARD, "name": AWKWARD}
    leak = Session(
        9, AWKWARD, AWKWARD, "10.0.0.50", "n8n", "other", "idle in transaction", 90, 90, holds_snapshot=True
    )
    waiter = Session(8, "n8n", "", "10.0.0.1", "n8n", "n8n", "active", 9, 9, blocked_by=(0,))
    blocked = [n8n_client(1, lock_waits=1)]
    dead = Table("execution_data", live_rows=10, dead_rows=9000, autovacuum=False)
    filling = storage(
        Table("execution_data", toast_bytes=10**10),
        oldest_execution_seconds=2 * DAY,
        last_day_bytes={"w1": 5 * 10**9},
    )
    cases = [
        (sessions(stranger(90, **other)), {}),
        (sessions(replace(stranger(90, AWKWARD, ""), listener="abandoned")), {}),
        (sessions(notable=(leak,)), {}),
        (sessions(n8n=blocked, notable=(waiter,)), {}),
        (sessions(n8n=blocked, notable=(replace(waiter, blocked_by=(9,)), leak)), {}),
        (storage(dead), {}),
        (storage(dead, server_autovacuum=False), {}),
        (storage(oldest_prunable_seconds=20 * DAY), {"retention": KNOWN}),
        (storage(oldest_soft_deleted_seconds=DAY), {"retention": KNOWN}),
        (filling, {"disk_bytes": 3 * 10**10}),
        (filling, {"disk_bytes": 3 * 10**10, "retention": Retention(prune=False)}),
        *(
            (storage(other_tables=(OtherTable(name, 10**9, 9 * DAY, 10**9),)), {})
            for name in ("insights_raw", "binary_data", "workflow_history")
        ),
        (
            storage(data_tables=DataTables(1, 10**6, 0, (DataTable("a", 10**6),))),
            {"data_tables_cap_bytes": 10**6},
        ),
        (queue(paused=True), {}),
        (QueueReading((), ("QUEUE_BULL_REDIS_DB=2 QUEUE_BULL_PREFIX=my queue",)), {}),
        (RedisReading(used_bytes=99, max_bytes=100, eviction_policy="allkeys-lru", evicted=5), {}),
    ]
    reports = [
        *(Watch(**deployment).see(reading, seconds=30) for reading, deployment in cases),
        Watch().see(seconds=30, executions="locked"),
        Watch().see(seconds=30, sessions="full", executions="full"),
    ]
    found = [[finding for finding in report.findings if finding.commands] for report in reports]
    assert all(found), found.index([])
    return [finding for findings in found for finding in findings]

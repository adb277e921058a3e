"""The metrics that come from fresh readings. A stale reading gives none, not even its counters."""

from collections import Counter

from n8n_vitals.model.completeness import stand_for_all
from n8n_vitals.model.readings.connections import PoolerReading, SessionsReading
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS, ExecutionsReading, PayloadsReading
from n8n_vitals.model.readings.queue import CALLER_WAITING, FleetReading, QueueReading, RedisReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.metrics.catalogue import OTHER
from n8n_vitals.outputs.metrics.counters import Counters
from n8n_vitals.outputs.metrics.exposition import Exposition
from n8n_vitals.outputs.metrics.verdict import MAX_QUEUES

MAX_CLIENTS = 30

WAIT_BOUNDS = BUCKETS_SECONDS
RUN_BOUNDS = tuple(bound for bound in BUCKETS_SECONDS if bound not in (0.05, 900.0))
"""Two fewer, which keeps the most workflows that can be shown within 5,000 series."""

_STATES = ("active", "idle", "idle in transaction", "idle in transaction (aborted)")


def add_measurements(out: Exposition, snapshot: Snapshot, counters: Counters) -> None:
    def count(name: str, *labels: str) -> None:
        out.set(name, counters.totals[name, *labels], *labels)

    counters.processes.write(out, snapshot)
    for reading in snapshot.readings.values():
        match reading:
            case QueueReading():
                _add_queues(out, reading)
                for queue in reading.queues[:MAX_QUEUES]:
                    count("queue_arrivals_total", queue.name)
                    count("queue_departures_total", queue.name)
            case FleetReading():
                out.set("processes", reading.mains, "main")
                out.set("processes", reading.webhooks, "webhook")
                out.set("processes", reading.workers, "worker")
            case RedisReading():
                _add_redis(out, reading)
                if reading.evicted is not None:
                    count("redis_evicted_keys_total")
                if reading.refused_writes is not None:
                    count("redis_refused_writes_total")
            case ExecutionsReading():
                _add_executions(out, reading)
                _add_workflows(out, snapshot, counters)
                count("executions_created_total")
                count("executions_interrupted_total", "crashed")
                count("executions_interrupted_total", "canceled")
                if snapshot.deployment.mode == "regular":
                    _add_regular_flow(out, snapshot)
                    count("queue_arrivals_total", "regular")
                    count("queue_departures_total", "regular")
            case PayloadsReading():
                for result in ("read", "too_large", "undecodable", "stored_elsewhere"):
                    count("payloads_total", result)
                counters.models.render(out, snapshot.deployment.model_prices)
            case SessionsReading():
                _add_sessions(out, reading)
            case StorageReading():
                _add_storage(out, reading)
            case PoolerReading():
                _add_pooler(out, reading)


def _add_queues(out: Exposition, reading: QueueReading) -> None:
    for queue in reading.queues[:MAX_QUEUES]:
        name = queue.name
        out.set("queue_oldest_job_age_seconds", queue.oldest_wait_seconds, name)
        out.set("queue_oldest_active_job_age_seconds", queue.oldest_active_seconds, name)
        out.set("queue_paused", queue.paused, name)
        out.set("queue_orphaned_jobs", queue.orphaned, name)
        out.set("workers", queue.workers, name)
        states = (
            ("waiting", queue.waiting, queue.waiting_by_priority),
            ("active", queue.active, queue.active_by_priority),
        )
        for state, jobs, by_priority in states:
            out.set("queue_jobs", jobs, name, state)
            if by_priority or not jobs:
                for priority in (CALLER_WAITING, 100):
                    out.set("queue_priority_jobs", by_priority.get(priority, 0), name, state, str(priority))
        for priority in (CALLER_WAITING, 100):
            none_waits = not queue.waiting or (
                queue.waiting_by_priority and not queue.waiting_by_priority.get(priority)
            )
            age = queue.oldest_wait_by_priority.get(priority, 0 if none_waits else None)
            out.set("queue_priority_oldest_job_age_seconds", age, name, str(priority))


def _add_regular_flow(out: Exposition, snapshot: Snapshot) -> None:
    for flow in snapshot.report.flows:
        out.set("queue_jobs", flow.waiting, flow.queue, "waiting")
        out.set("queue_jobs", flow.active, flow.queue, "active")
        out.set("queue_oldest_job_age_seconds", flow.oldest_wait_seconds, flow.queue)


def _add_redis(out: Exposition, reading: RedisReading) -> None:
    out.set("redis_info", 1, reading.version or "", reading.role or "", reading.eviction_policy or "")
    out.set("redis_memory_used_bytes", reading.used_bytes)
    out.set("redis_memory_max_bytes", reading.max_bytes or None)
    out.set("redis_aof_enabled", reading.aof_enabled)
    out.set("redis_last_save_ok", reading.last_save_ok)
    out.set("redis_last_save_age_seconds", reading.last_save_age_seconds)


def _add_executions(out: Exposition, reading: ExecutionsReading) -> None:
    # The usual modes are there at zero, so that a sum by status does not vanish when nothing is open.
    for status in ("new", "running", "waiting"):
        for mode in ("webhook", "trigger"):
            out.set("open_executions", 0, status, mode)
    out.set("running_subworkflows", 0)
    for count in reading.open_counts:
        out.add("open_executions", count.count, count.status, count.mode)
        if (count.status, count.mode) == ("running", "integrated"):
            out.add("running_subworkflows", count.count)
    out.set("open_executions_capped", reading.open_counts_capped)
    out.set("overdue_waits", reading.overdue_waits)


def _add_workflows(out: Exposition, snapshot: Snapshot, counters: Counters) -> None:
    names, limits = snapshot.workflow_names(), snapshot.deployment.max_wait_by_workflow
    if names:
        active = sum(workflow.active for workflow in snapshot.workflows.workflows)
        out.set("workflows", active, "true")
        out.set("workflows", len(names) - active, "false")
    sees_slots = snapshot.deployment.mode == "regular" or snapshot.reading(QueueReading) is not None
    for id, account in sorted(counters.workflows.items()):
        out.set("workflow_info", 1, id, names.get(id) or id)
        out.set("workflow_executions_total", account.succeeded, id, "success")
        out.set("workflow_executions_total", account.failed, id, "error")
        out.set("workflow_slot_seconds_total", account.slot_seconds if sees_slots else None, id)
        # Without access to payloads, n8n 1.x shows no sizes: zero may mean unknown.
        out.set("workflow_stored_bytes_total", account.stored_bytes or None, id)
        for name, buckets, seconds, bounds in (
            ("workflow_wait_seconds", account.wait_buckets, account.wait_sum_seconds, WAIT_BOUNDS),
            ("workflow_run_seconds", account.run_buckets, account.run_sum_seconds, RUN_BOUNDS),
        ):
            if stand_for_all(buckets, account):
                out.histogram(name, buckets, seconds, bounds, id)
        if id != OTHER:
            out.set("workflow_last_success_timestamp_seconds", account.last_success_at, id)
            out.set("workflow_wait_limit_seconds", limits.get(id, limits.get(names.get(id, id))), id)


def _add_sessions(out: Exposition, reading: SessionsReading) -> None:
    out.set("pg_max_connections", reading.max_connections)
    for limit in reading.limits:
        out.set("pg_usable_connections", limit.usable, limit.scope)
        out.set("pg_used_connections", limit.used, limit.scope)
    for owner in ("n8n", "other", "vitals"):
        out.set("pg_owner_connections", 0, owner)
    if reading.states_visible:
        for state in _STATES:
            out.set("pg_connections", 0, state)
            out.set("pg_longest_state_seconds", 0, state)
    for state, seconds in reading.longest_seconds.items():
        out.set("pg_longest_state_seconds", seconds, state)

    by_client = Counter[tuple[str, ...]]()
    for client in reading.clients:
        by_client[client.owner, client.user, client.application_name, client.client_address] += (
            client.sessions
        )
        out.add("pg_owner_connections", client.sessions, client.owner)
        for state, count in client.states.items():
            out.add("pg_connections", count, state)
        if client.lock_waits or "unknown" not in client.states:
            out.add("pg_lock_waits", client.lock_waits, client.owner)
    for rank, (labels, sessions) in enumerate(
        sorted(by_client.items(), key=lambda item: (-item[1], item[0]))
    ):
        out.add(
            "pg_client_connections", sessions, *(labels if rank < MAX_CLIENTS else (labels[0], *[OTHER] * 3))
        )


def _add_storage(out: Exposition, reading: StorageReading) -> None:
    out.set("database_size_bytes", reading.database_bytes)
    out.set("oldest_execution_age_seconds", reading.oldest_execution_seconds)
    for table in reading.tables:
        out.set("table_size_bytes", table.total_bytes, table.name)
    for other in reading.other_tables or ():
        out.set("other_table_size_bytes", other.size_bytes, other.name)
    if space := reading.sqlite:
        out.set("sqlite_file_bytes", space.file_bytes)
        out.set("sqlite_free_bytes", space.free_bytes)
        out.set("sqlite_wal_bytes", (space.wal_bytes or 0) if space.wal else None)
        out.set("sqlite_disk_free_bytes", space.disk_free_bytes)
        return
    for table in reading.tables:
        out.set("table_part_size_bytes", table.heap_bytes, table.name, "heap")
        out.set("table_part_size_bytes", table.toast_bytes, table.name, "toast")
        out.set("table_part_size_bytes", table.index_bytes, table.name, "index")
        out.set("table_live_rows", table.live_rows, table.name, "heap")
        out.set("table_live_rows", table.toast_live_rows, table.name, "toast")
        out.set("table_dead_rows", table.dead_rows, table.name, "heap")
        out.set("table_dead_rows", table.toast_dead_rows, table.name, "toast")
        out.set("table_last_vacuum_timestamp_seconds", table.last_vacuum_at, table.name)


def _add_pooler(out: Exposition, reading: PoolerReading) -> None:
    out.set("pooler_clients", reading.clients_active, "active")
    out.set("pooler_clients", reading.clients_waiting, "waiting")
    out.set("pooler_servers", reading.servers_active, "active")
    out.set("pooler_servers", reading.servers_idle, "idle")
    out.set("pooler_pool_size", reading.pool_size)
    out.set("pooler_max_wait_seconds", reading.max_wait_seconds)

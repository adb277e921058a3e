"""The public names of every finding, for all that shows or mutes findings without detecting them."""

from dataclasses import dataclass
from typing import Literal

Stage = Literal["intake", "queue", "workers", "database", "downstream"]


@dataclass(frozen=True, slots=True)
class Kind:
    id: str
    title: str
    stage: Stage
    """The part of n8n that the dashboard marks."""
    avoid: str = ""
    """For alerts. It has no figures, because a label that changed would restart the alert."""
    reasons: tuple[str, ...] = ()


KINDS = {
    kind.id: kind
    for kind in (
        Kind("backlog_growing", "The backlog is growing", "queue"),
        Kind(
            "redis_unreachable",
            "Redis does not answer",
            "queue",
            "Do not flush Redis or clear the queue: the waiting jobs would be lost.",
        ),
        Kind("postgres_unreachable", "PostgreSQL does not answer", "database"),
        Kind("queue_not_found", "n8n's queue was not found", "queue"),
        Kind(
            "queue_paused",
            "The queue is paused",
            "queue",
            "Do not flush Redis or clear the queue: the waiting jobs would be lost.",
        ),
        Kind(
            "no_workers",
            "No worker is connected",
            "workers",
            "Do not flush Redis or clear the queue: the waiting jobs would be lost.",
        ),
        Kind(
            "workers_not_consuming",
            "Workers take no jobs",
            "workers",
            "Do not flush Redis or clear the queue: the waiting jobs would be lost.",
        ),
        Kind(
            "lock_contention",
            "n8n waits on a database lock",
            "database",
            "Do not raise the pool size or add workers: more sessions would wait on the lock.",
        ),
        Kind(
            "idle_in_transaction",
            "Transactions are left open",
            "database",
            "Do not raise the pool size or max_connections: a leak fills any limit.",
        ),
        Kind(
            "server_connections_exhausted",
            "PostgreSQL is out of connections",
            "database",
            "Do not raise the pool size or add workers: both ask for more connections.",
            reasons=("trigger_sessions",),
        ),
        Kind(
            "n8n_disconnected",
            "n8n is no longer connected to its database",
            "database",
            "Do not raise the pool size: the process is not using the pool it has.",
        ),
        Kind(
            "pooler_saturated",
            "PgBouncer is saturated",
            "database",
            "Do not raise the pool size or add workers: both ask for more connections.",
        ),
        Kind(
            "pool_exhausted",
            "n8n's connection pool is exhausted",
            "database",
            "Do not add workers first, and do not raise the pool size beyond what PostgreSQL allows.",
        ),
        Kind(
            "downstream_throttling",
            "A downstream service is throttling",
            "downstream",
            "Do not add workers or raise concurrency: that sends the service more calls at once.",
            reasons=("rate_limit", "quota"),
        ),
        Kind(
            "downstream_failing",
            "A downstream service is failing",
            "downstream",
            "Do not add workers or raise concurrency: that sends the service more calls at once.",
        ),
        Kind(
            "sqlite_overloaded",
            "n8n on SQLite cannot keep up",
            "database",
            "Do not start a second n8n on the same SQLite file.",
        ),
        Kind(
            "downstream_slow",
            "A downstream service is slow",
            "downstream",
            "Do not add workers or raise concurrency: that sends the service more calls at once.",
            reasons=("saturated",),
        ),
        Kind(
            "runners_saturated",
            "Code nodes wait for a task runner",
            "workers",
            "Do not raise the concurrency: the task runner is the limit.",
            reasons=("busy", "missing"),
        ),
        Kind(
            "workflow_runaway",
            "A workflow is running away",
            "workers",
            "Do not add workers or raise concurrency: the workflow makes its own work.",
            reasons=("self_trigger", "long_run", "tokens"),
        ),
        Kind(
            "slots_hung",
            "Hung executions hold the slots",
            "workers",
            "Do not just add workers: their slots would hang as well.",
            reasons=("runner_or_service",),
        ),
        Kind(
            "worker_cpu_bound",
            "n8n is short of CPU",
            "workers",
            "Do not raise concurrency: the same cores would be shared among more jobs.",
        ),
        Kind(
            "priority_starvation",
            "Background jobs are starved",
            "workers",
            "Do not flush Redis or clear the queue: the waiting jobs would be lost.",
        ),
        Kind(
            "capacity_exhausted",
            "There are too few slots",
            "workers",
            "Do not add more workers than the connection budget allows.",
        ),
        Kind(
            "fleet_mismatch",
            "An n8n process does not match the others",
            "workers",
            reasons=("database", "encryption_key", "extra_mains", "missing_node", "binary_storage"),
        ),
        Kind(
            "process_restarting",
            "An n8n process keeps restarting",
            "workers",
            reasons=("crashes", "restarts"),
        ),
        Kind(
            "memory_at_risk",
            "An n8n process is running out of memory",
            "workers",
            reasons=("growing", "nearly_full"),
        ),
        Kind("main_down", "Main is down or does not answer", "intake", reasons=("absent", "unresponsive")),
        Kind(
            "trigger_failing",
            "A trigger is failing",
            "intake",
            "Do not add or restart workers: they do not run triggers.",
            reasons=(
                "not_started",
                "poll_errors",
                "listener_lost",
                "webhook_unregistered",
                "webhook_errors",
                "switched_off",
                "duplicate_runs",
            ),
        ),
        Kind("enqueue_failing", "Executions cannot be queued", "queue"),
        Kind(
            "connection_budget_exceeded", "n8n can need more connections than PostgreSQL allows", "database"
        ),
        Kind("jobs_stalled", "Jobs have lost their worker", "workers"),
        Kind("executions_lost", "Executions are being lost", "queue"),
        Kind("waits_overdue", "Waiting executions are overdue", "intake", reasons=("child_ended",)),
        Kind("fanout_unbounded", "Sub-workflows fan out without limit", "workers"),
        Kind(
            "workflow_failing",
            "A workflow is failing",
            "workers",
            reasons=("credentials", "encryption_key", "runner", "timeout", "out_of_memory", "database"),
        ),
        Kind(
            "workflow_silent",
            "A workflow did not run",
            "intake",
            reasons=("schedule_missed", "deadline_missed"),
        ),
        Kind(
            "workflow_ineffective",
            "A workflow succeeds without doing its work",
            "workers",
            reasons=("no_items", "stops_early"),
        ),
        Kind(
            "error_workflow_broken",
            "A workflow's failures reach nobody",
            "workers",
            reasons=("missing", "unpublished", "not_running"),
        ),
        Kind("storage_growing", "Storage keeps growing", "database"),
        Kind("data_tables_full", "n8n's data tables are running out of room", "database"),
        Kind("oversized_payloads", "A workflow stores very large payloads", "database"),
        Kind("pruning_behind", "Pruning is behind", "database"),
        Kind("vacuum_behind", "Vacuum is behind", "database"),
        Kind(
            "sqlite_bloated",
            "SQLite's files are larger than their data",
            "database",
            reasons=("free_pages", "wal"),
        ),
        Kind("redis_at_risk", "Redis may lose or refuse jobs", "queue"),
        Kind("risky_settings", "Risky n8n setting", "workers"),
    )
}
FINDING_TITLES = {kind.id: kind.title for kind in KINDS.values()}

"""Every metric: its name, type, labels and meaning. Nothing else can be rendered.

docs/metrics.md is generated from this table, and the alert rules and dashboards are checked against it.
"""

from dataclasses import dataclass
from typing import Literal

PREFIX = "n8n_vitals_"

OTHER = "(other)"
"""The label value of whatever is folded into one series. No id, user or address can be spelt like it."""


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    """Without the prefix."""
    type: Literal["gauge", "counter", "histogram"]
    labels: tuple[str, ...]
    help: str


def _metric(name: str, labels: str, help: str) -> Metric:
    return Metric(name, "counter" if name.endswith("_total") else "gauge", tuple(labels.split()), help)


def _histogram(name: str, labels: str, help: str) -> Metric:
    return Metric(name, "histogram", tuple(labels.split()), help)


_SUBJECT = (
    "workflow_id workflow_name node_name host user application_name client_address queue table setting "
    "role address"
)
_CLIENT = "owner user application_name client_address"

SECTIONS: dict[str, tuple[Metric, ...]] = {
    "Verdict": (
        _metric("status", "status", "1 for the current status: critical, warning, unknown or ok."),
        _metric(
            "bottleneck",
            "kind",
            "1 for the current bottleneck: none, self, downstream, database, no_consumer or unknown.",
        ),
        _metric(
            "finding_severity",
            "finding",
            "0 none or muted, 1 info, 2 warning, 3 critical. Absent when it cannot be judged.",
        ),
        _metric(
            "finding_info",
            f"finding severity muted bottleneck title avoid {_SUBJECT}",
            "1 for each open finding, with its subject. `bottleneck` is set on the one that explains it.",
        ),
        _metric(
            "cause_info",
            "finding bottleneck title avoid workflow_id workflow_name node_name host",
            "Always one series: the finding that explains the bottleneck, and in fixed words what not to "
            "do. `finding` is empty when none does.",
        ),
        _metric("headroom_used_ratio", "limit", "Share of a limit that is in use."),
        _metric("desired_workers", "queue", "Workers that an autoscaler should run. Absent when unknown."),
        _metric(
            "desired_workers_trial",
            "queue",
            "1 when that number is a small step up, which is withdrawn if no more runs finish.",
        ),
        _metric(
            "service_limit_concurrent_calls",
            "service",
            "Calls at once beyond which a service was measured to finish no more of them.",
        ),
        _metric("service_limit_calls_per_second", "service", "Calls a second that it finishes at most."),
    ),
    "Queue": (
        _metric("queue_jobs", "queue state", "Jobs that are waiting or active."),
        _metric(
            "queue_priority_jobs",
            "queue state priority",
            "The same by priority: 50 when a caller waits for the answer, else 100.",
        ),
        _metric(
            "queue_oldest_job_age_seconds",
            "queue",
            "Age of the oldest waiting job of any priority; 0 when none waits.",
        ),
        _metric("queue_priority_oldest_job_age_seconds", "queue priority", "The same by priority."),
        _metric("queue_oldest_active_job_age_seconds", "queue", "Longest time that an active job has run."),
        _metric("queue_arrivals_total", "queue", "Jobs added to the queue."),
        _metric("queue_departures_total", "queue", "Jobs that left it, however they ended."),
        _metric("queue_paused", "queue", "1 when the queue is paused."),
        _metric("queue_orphaned_jobs", "queue", "Active jobs that have lost their worker."),
        _metric("queue_slot_seconds", "queue", "Mean time for which a job holds a slot."),
        _metric("queue_drain_seconds", "queue", "Time until the backlog is gone. Absent unless it shrinks."),
        _metric(
            "queue_wait_limit_seconds", "queue", "The wait limit that applies to the oldest waiting job."
        ),
        _metric(
            "queue_wait_limit_ratio",
            "queue",
            "Highest wait divided by its workflow's limit, without expected backlogs and lowered workflows.",
        ),
        _metric(
            "queue_backlog_expected",
            "queue",
            "1 when the backlog falls in an expected window or backlog_growing is muted.",
        ),
        _metric("max_wait_seconds", "", "The default wait limit, VITALS_MAX_WAIT_SECONDS."),
    ),
    "Fleet": (
        _metric("workers", "queue", "Workers that consume this queue."),
        _metric("slots", "queue", "Workers times concurrency. Those in use are the active jobs."),
        _metric(
            "worker_concurrency", "queue origin", "Slots of one worker: observed, configured or assumed."
        ),
        _metric("processes", "role", "Connected n8n processes: main, webhook or worker."),
        _metric(
            "n8n_info", "version mode", "n8n's version as far as it is known, and queue or regular mode."
        ),
        _metric("process_up", "address", "1 when a process in VITALS_N8N_URLS answers."),
        _metric("process_ready", "address", "1 when it reports ready."),
        _metric("process_pool_pending_requests", "address", "Queries that wait for its connection pool."),
        _metric("process_response_seconds", "address", "Time that its health route took to answer."),
        _metric("process_heap_bytes", "address", "Its JavaScript heap in use."),
        _metric("process_memory_bytes", "address", "Its resident memory."),
        _metric("process_cpu_ratio", "address", "CPU cores that it used since the previous sample."),
        _metric(
            "process_event_loop_lag_seconds",
            "address",
            "The 90th percentile of its event-loop lag since its metrics were last read.",
        ),
        _metric(
            "process_event_loop_max_lag_seconds", "address", "Its longest event-loop lag in the last minute."
        ),
        _metric("process_restarts_total", "role", "Processes that stopped and came back, for any reason."),
    ),
    "Executions": (
        _metric("open_executions", "status mode", "Executions that are new, running or waiting."),
        _metric(
            "open_executions_capped", "", "1 when there are too many to count: the counts are lower bounds."
        ),
        _metric(
            "running_subworkflows", "", "Running sub-workflow executions. They hold no slot of their own."
        ),
        _metric("overdue_waits", "", "Waiting executions more than a minute past their time."),
        _metric("executions_created_total", "", "Executions created, sub-workflows included."),
        _metric("executions_interrupted_total", "status", "Executions that were seen crashed or canceled."),
        _metric(
            "payloads_total", "result", "Sampled payloads: read, too_large, undecodable or stored_elsewhere."
        ),
    ),
    "Workflows": (
        _metric(
            "workflow_info", "workflow_id workflow_name", "1 for each workflow that is shown, with its name."
        ),
        _metric(
            "workflow_executions_total",
            "workflow_id status",
            "Finished executions, success or error, saved by n8n or not. A crash or timeout is an error.",
        ),
        _metric("workflow_last_success_timestamp_seconds", "workflow_id", "When it last succeeded."),
        _metric(
            "workflow_next_due_timestamp_seconds",
            "workflow_id",
            "When its Schedule Trigger is next due. n8n may fire up to 59 s later.",
        ),
        _metric(
            "workflow_slot_seconds_total",
            "workflow_id",
            "Slot time, from sightings of its active jobs. Its rate is the mean number of slots held.",
        ),
        _metric(
            "workflow_stored_bytes_total", "workflow_id", "Payload bytes of the executions that n8n kept."
        ),
        _histogram(
            "workflow_wait_seconds", "workflow_id", "Time from creation to start, of runs whose row was seen."
        ),
        _histogram(
            "workflow_run_seconds", "workflow_id", "Time from start to stop, of runs whose row was seen."
        ),
        _metric(
            "workflow_wait_limit_seconds", "workflow_id", "Its own wait limit, where VITALS_CONFIG sets one."
        ),
        _metric("workflows", "active", "Workflows that exist, active or not."),
    ),
    "Triggers": (
        _metric(
            "triggers",
            "kind state",
            "Published triggers that are failing, silent, unjudged or working. A kind is poller, listener, "
            "webhook, form, chat or schedule.",
        ),
        _metric(
            "trigger_unread_workflows", "", "Published workflows whose triggers could not be read or counted."
        ),
        _metric(
            "trigger_info",
            "workflow_id workflow_name node_name kind state reason",
            "1 for each trigger that is shown. `reason` is set when it is failing or silent.",
        ),
        _metric("trigger_last_fired_timestamp_seconds", "workflow_id node_name", "When it last fired."),
    ),
    "Language models": (
        _metric(
            "llm_tokens_total",
            "workflow_id model direction",
            "Tokens, input or output. Absent where n8n stores no count.",
        ),
        _metric(
            "llm_cost_total",
            "workflow_id model",
            "What those tokens cost, where VITALS_CONFIG has the model's prices.",
        ),
        _metric("llm_calls_total", "workflow_id model", "Calls of a language model, failed ones included."),
        _metric(
            "llm_failed_calls_total",
            "workflow_id model",
            "Calls that ended in an error, also if the run went on.",
        ),
        _metric(
            "llm_estimated_calls_total",
            "workflow_id model",
            "Calls whose tokens are an estimate. While this stands still, the figures are counted.",
        ),
        _metric("llm_call_seconds_total", "workflow_id model", "Time spent in those calls."),
    ),
    "Connections": (
        _metric(
            "pg_connections",
            "state",
            "Client sessions on the server, by PostgreSQL's name for the state; unknown where it is hidden.",
        ),
        _metric("pg_longest_state_seconds", "state", "Longest time that a session has been in each state."),
        _metric("pg_owner_connections", "owner", "Sessions by owner: n8n, other or vitals."),
        _metric("pg_client_connections", _CLIENT, "Sessions of the clients that hold the most."),
        _metric("pg_lock_waits", "owner", "Sessions that wait for a lock."),
        _metric("pg_max_connections", "", "The server's max_connections."),
        _metric(
            "pg_usable_connections",
            "scope",
            "Limit of the server less its reserved slots, and of n8n's database and role where set.",
        ),
        _metric("pg_used_connections", "scope", "Sessions that count against that limit."),
        _metric(
            "connection_budget_needed", "", "Processes times pool size, plus other clients and headroom."
        ),
        _metric("connection_budget_limit", "", "The tightest limit, which the budget must fit."),
        _metric("connection_budget_max_workers", "", "Workers that fit the budget. Absent behind a pooler."),
        _metric("pool_size", "role origin", "Connections that one n8n process may hold."),
        _metric(
            "pool_busy_ratio",
            "application_name client_address",
            "Share of recent looks in which an n8n client had no spare connection.",
        ),
        _metric("pooler_clients", "state", "PgBouncer's clients for n8n, active or waiting."),
        _metric("pooler_servers", "state", "Its server connections for n8n, active or idle."),
        _metric("pooler_pool_size", "", "Server connections that it may open for n8n."),
        _metric("pooler_max_wait_seconds", "", "Wait of its longest waiting client."),
    ),
    "Storage": (
        _metric(
            "table_size_bytes",
            "table",
            "Size of a table with its TOAST and indexes. On SQLite there is one, `all`.",
        ),
        _metric("table_part_size_bytes", "table part", "The same by part: heap, toast or index."),
        _metric("table_live_rows", "table part", "PostgreSQL's estimate of live rows, in heap or toast."),
        _metric("table_dead_rows", "table part", "Its estimate of dead rows."),
        _metric("table_last_vacuum_timestamp_seconds", "table", "Last vacuum, manual or automatic."),
        _metric("database_size_bytes", "", "Size of n8n's database."),
        _metric("sqlite_file_bytes", "", "Size of n8n's SQLite file, without its WAL."),
        _metric("sqlite_free_bytes", "", "The free pages in that file, which only VACUUM gives back."),
        _metric("sqlite_wal_bytes", "", "Size of its WAL file. Absent when n8n does not use WAL."),
        _metric("sqlite_disk_free_bytes", "", "Free space on the disk that holds it."),
        _metric("disk_size_bytes", "", "Size of its volume, VITALS_DISK_BYTES."),
        _metric("oldest_execution_age_seconds", "", "Age of the oldest stored execution."),
        _metric("pruning_lag_seconds", "", "How far pruning is behind its settings."),
        _metric("storage_growth_bytes_per_second", "", "Growth of execution storage."),
        _metric(
            "storage_time_until_full_seconds",
            "",
            "Time until the volume is full. Absent if never or unknown.",
        ),
    ),
    "Redis": (
        _metric(
            "redis_info", "version role eviction_policy", "1, with the server's version, role and policy."
        ),
        _metric("redis_memory_used_bytes", "", "Memory in use."),
        _metric("redis_memory_max_bytes", "", "The maxmemory setting. Absent when there is no limit."),
        _metric("redis_evicted_keys_total", "", "Keys evicted."),
        _metric("redis_refused_writes_total", "", "Writes refused as out of memory, read-only or unsaved."),
        _metric("redis_aof_enabled", "", "1 when the append-only file is on."),
        _metric("redis_last_save_ok", "", "1 when the last snapshot succeeded."),
        _metric("redis_last_save_age_seconds", "", "Time since the last snapshot."),
    ),
    "n8n-vitals itself": (
        _metric("source_up", "source", "1 when redis, postgres, sqlite, n8n or pgbouncer answers."),
        _metric("source_duration_seconds", "source", "Time that its latest sample took."),
        _metric("source_last_success_timestamp_seconds", "source", "When it last answered."),
        _metric("collector_up", "collector", "1 when a collector's latest run succeeded."),
        _metric("collector_duration_seconds", "collector", "Time that the run took."),
        _metric("collector_last_success_timestamp_seconds", "collector", "When it last succeeded."),
        _metric("report_timestamp_seconds", "", "When these metrics were rendered."),
        _metric("history_up", "", "1 when history is being written to disk."),
        _metric("history_size_bytes", "", "Size of the history file."),
        _metric("notifications_total", "result", "Tries to send a notification, sent or failed."),
        _metric("receiver_up", "receiver", "0 when the last request to a receiver or the heartbeat failed."),
        _metric("receiver_waiting_messages", "receiver", "Incidents and reports that it has yet to hear of."),
        _metric("dashboard_info", "url", "1, with VITALS_PUBLIC_URL where it is set, for links in alerts."),
        _metric("build_info", "version", "1, with the version of n8n-vitals."),
    ),
}

CATALOGUE = {metric.name: metric for section in SECTIONS.values() for metric in section}

"""Every finding, by id.

The order is the order in which to look for a cause: is anything consuming, is the database in the way, is a
service, are slots hung, and only then is capacity short. It also orders findings of one severity.
"""

from n8n_vitals.diagnosis.findings import (
    backlog_growing,
    capacity_exhausted,
    connection_budget_exceeded,
    downstream_errors,
    downstream_slow,
    enqueue_failing,
    executions_lost,
    fanout_unbounded,
    idle_in_transaction,
    jobs_stalled,
    lock_contention,
    main_down,
    n8n_disconnected,
    no_workers,
    oversized_payloads,
    pool_exhausted,
    pooler_saturated,
    priority_starvation,
    pruning_behind,
    queue_not_found,
    queue_paused,
    redis_at_risk,
    risky_settings,
    server_connections_exhausted,
    slots_hung,
    storage_growing,
    unreachable,
    vacuum_behind,
    waits_overdue,
    worker_cpu_bound,
    workers_not_consuming,
    workflow_failing,
    workflow_silent,
)

FINDINGS = {
    kind.id: kind
    for kind in (
        backlog_growing.FINDING,
        unreachable.REDIS,
        unreachable.POSTGRES,
        queue_not_found.FINDING,
        queue_paused.FINDING,
        no_workers.FINDING,
        workers_not_consuming.FINDING,
        lock_contention.FINDING,
        idle_in_transaction.FINDING,
        server_connections_exhausted.FINDING,
        n8n_disconnected.FINDING,
        pooler_saturated.FINDING,
        pool_exhausted.FINDING,
        downstream_errors.THROTTLING,
        downstream_errors.FAILING,
        downstream_slow.FINDING,
        slots_hung.FINDING,
        worker_cpu_bound.FINDING,
        priority_starvation.FINDING,
        capacity_exhausted.FINDING,
        main_down.FINDING,
        enqueue_failing.FINDING,
        connection_budget_exceeded.FINDING,
        jobs_stalled.FINDING,
        executions_lost.FINDING,
        waits_overdue.FINDING,
        fanout_unbounded.FINDING,
        workflow_failing.FINDING,
        workflow_silent.FINDING,
        storage_growing.FINDING,
        oversized_payloads.FINDING,
        pruning_behind.FINDING,
        vacuum_behind.FINDING,
        redis_at_risk.FINDING,
        risky_settings.FINDING,
    )
}

FINDING_TITLES = {kind.id: kind.title for kind in FINDINGS.values()}

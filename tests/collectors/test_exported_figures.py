"""From rows and keys to /metrics of a real process, under the shipped grants and ACL."""

import time

import pytest

from tests.collectors.staging import allow, grant
from tests.faults.served import Served

pytestmark = pytest.mark.servers


def test_every_figure_is_exported(database, redis_server, bull):
    began = time.time()
    for role in ("main", "webhook", "worker", "worker"):
        bull.listen(role)
    for _ in range(3):
        bull.add(ago=500)
    done, _, _ = bull.take(ago=1), bull.take(ago=400), bull.take(worker=None)
    bull.add(ago=3000), bull.add(50, ago=1000)
    redis_server.client().config_set("maxmemory", 100_000_000)
    database.add(ago=30 * 86_400)
    database.add(status="new", count=2), database.add("sub", "running", 3, mode="integrated")
    database.set(database.add(status="waiting"), """"waitTill" = now() - interval '10 minutes'""")
    database.execute("VACUUM ANALYZE")
    settings = grant(database.postgres) | allow(redis_server) | {"VITALS_INTERVAL_SECONDS": "0.2"}

    with (
        database.postgres.connect(user="n8n", application_name="worker") as worker,
        Served(settings) as vitals,
    ):
        worker.execute("BEGIN")
        vitals.until(lambda now: now.up("queue") and now.up("storage"), "the first readings")
        bull.add(), bull.finish(done)
        with database.connection.transaction():
            database.add(count=4, wait=0.2, run=2), database.add(status="error", wait=0.2, run=2)
            database.count("w", "production_success", 5)  # One was not saved.
        outcome = 'workflow_executions_total{status="success",workflow_id="w"}'
        counted = vitals.until(lambda now: now.get(outcome) == 5, "the outcomes")["report_timestamp_seconds"]
        read_at = [f'source_last_success_timestamp_seconds{{source="{s}"}}' for s in ("redis", "postgres")]
        now = vitals.until(lambda now: all(now[at] > counted + 1 for at in read_at), "further readings")
        vitals.assert_discreet()

    exact = {
        'queue_jobs{queue="jobs",state="waiting"}': 3,
        'queue_jobs{queue="jobs",state="active"}': 2,
        'queue_priority_jobs{priority="50",queue="jobs",state="waiting"}': 1,
        'queue_priority_jobs{priority="100",queue="jobs",state="active"}': 2,
        'queue_arrivals_total{queue="jobs"}': 1,
        'queue_departures_total{queue="jobs"}': 1,
        'queue_paused{queue="jobs"}': 0,
        'queue_orphaned_jobs{queue="jobs"}': 1,
        'processes{role="main"}': 1,
        'processes{role="webhook"}': 1,
        'workers{queue="jobs"}': 2,
        'open_executions{mode="webhook",status="new"}': 2,
        'open_executions{mode="webhook",status="waiting"}': 1,
        "running_subworkflows": 3,
        "overdue_waits": 1,
        outcome: 5,
        'workflow_executions_total{status="error",workflow_id="w"}': 1,
        'workflow_wait_seconds_bucket{le="0.25",workflow_id="w"}': 5,
        'workflow_run_seconds_sum{workflow_id="w"}': 10,
        'pg_connections{state="idle in transaction"}': 1,
        'pg_client_connections{application_name="worker",client_address="local",owner="n8n",user="n8n"}': 1,
        'pg_owner_connections{owner="n8n"}': 1,
        'pg_owner_connections{owner="vitals"}': 2,
        'pg_lock_waits{owner="n8n"}': 0,
        "pg_max_connections": 100,
        'pg_usable_connections{scope="server"}': 97,
        "connection_budget_limit": 97,
        'table_live_rows{part="heap",table="execution_data"}': 0,
        'table_dead_rows{part="toast",table="execution_data"}': 0,
        "redis_memory_max_bytes": 100_000_000,
        "redis_evicted_keys_total": 0,
        "redis_aof_enabled": 0,
        "redis_last_save_ok": 1,
        'source_up{source="redis"}': 1,
        'source_up{source="postgres"}': 1,
    }
    assert {series: now.get(series) for series in exact} == exact
    ages = {
        'queue_oldest_job_age_seconds{queue="jobs"}': 3000,
        'queue_priority_oldest_job_age_seconds{priority="50",queue="jobs"}': 1000,
        'queue_oldest_active_job_age_seconds{queue="jobs"}': 400,
        'pg_longest_state_seconds{state="idle in transaction"}': 0,
        "oldest_execution_age_seconds": 30 * 86_400,
        "pruning_lag_seconds": 16 * 86_400 - 3600,  # Less the time between two passes.
        'workflow_last_success_timestamp_seconds{workflow_id="w"}': began,
        'table_last_vacuum_timestamp_seconds{table="execution_entity"}': began,
    }
    assert {series: now.get(series) for series in ages} == pytest.approx(ages, abs=time.time() - began + 3)
    above_zero = [
        'slots{queue="jobs"}',
        "connection_budget_needed",
        'pg_owner_connections{owner="other"}',
        'table_part_size_bytes{part="heap",table="execution_entity"}',
        'table_part_size_bytes{part="toast",table="execution_data"}',
        'table_part_size_bytes{part="index",table="binary_data"}',
        "redis_memory_used_bytes",
        'redis_info{eviction_policy="noeviction",role="master",version=',
        'source_duration_seconds{source="postgres"}',
        "build_info{version=",
    ]
    assert [s for s in above_zero if not any(k.startswith(s) and v > 0 for k, v in now.items())] == []

"""Payload samples, the backfill, workflows and storage."""

import time
from collections import Counter

import pytest

from lab.processes import wait_for
from n8n_vitals.collectors.tables import backfill, payloads
from tests.collectors.staging import HTTP, flatted, grant, on_both_databases, payload, task

pytestmark = pytest.mark.servers

about = pytest.approx


def node(name, node_type, **parameters):
    return {"name": name, "type": f"n8n-nodes-base.{node_type}", "parameters": parameters}


@on_both_databases
def test_traces_are_shared_out_so_that_a_busy_workflow_hides_no_other(database, watching):
    watching.read("tables")
    database.store(database.add("busy", count=100) + database.add("rare", count=2))
    traces = watching.read("tables")["payloads"].traces
    assert Counter(trace.execution.workflow_id for trace in traces) == {"busy": 22, "rare": 2}
    call = traces[0].nodes[1]
    assert (call.name, call.type, call.kind, call.seconds, call.host) == (
        "Call",
        HTTP,
        "call",
        1.9,
        "api.example.com",
    )
    assert traces[0].startup_seconds == about(0.01, abs=0.002)


@on_both_databases
def test_large_and_damaged_payloads_are_counted_and_cost_only_themselves(database, watching):
    watching.read("tables")
    fits = flatted({"resultData": {"runData": {"Call": [task(1, 1)]}}, "filler": "x" * 2_100_000})
    database.store(database.add("large"), "x" * 10_000_000)  # Compressed, it is well under the cap.
    database.store(database.add("damaged"), fits[:1000])
    database.store(database.add("fits", count=5), fits)
    database.store(database.add("small"))
    reading = watching.read("tables")["payloads"]
    assert (reading.too_large, reading.undecodable, reading.sizes["large"]) == (1, 1, 10_000_000)
    assert Counter(trace.execution.workflow_id for trace in reading.traces) == {
        "fits": payloads.BUDGET_BYTES // len(fits),
        "small": 1,
    }


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
@on_both_databases
def test_payloads_stored_outside_the_database_are_said_to_be(database, watching):
    watching.read("tables")
    database.set(database.add(), """"storedAt" = 's3', "jsonSizeBytes" = 5000""")
    sample = watching.samples("tables")["payloads"]
    assert (sample.reading.stored_elsewhere, sample.reading.sizes) == (1, {"w": 5000})
    assert [gap.name for gap in sample.gaps] == ["payload_storage"]


def test_with_payloads_switched_off_their_table_is_never_read(database, watch):
    watching = watch(grant(database.postgres) | {"VITALS_READ_PAYLOADS": "false"})
    database.store(database.add())
    first = watching.read("tables")
    assert "payloads" not in first
    assert [trace.nodes for trace in first["backfill"].workflows[0].traces] == [()]
    database.store(database.add())
    with database.postgres.connect(autocommit=False) as holder:
        holder.execute("LOCK execution_data")
        assert len(watching.executions().finished) == 1


@on_both_databases
def test_backfill_reaches_from_the_oldest_run_to_the_newest(database, watching):
    calm = database.add(count=200, every=900, ago=200, run=1)
    incident = database.add(count=100, every=1, run=5)
    database.add(status="running", count=3)
    database.store(calm + incident)
    reading = watching.read("tables")["backfill"]
    [past] = reading.workflows
    concurrency = {trace.execution.id: trace.concurrency for trace in past.traces}
    assert {calm[0], calm[-1], incident[-1]} <= concurrency.keys()
    assert 15 <= len(past.traces) <= 24
    assert all(trace.nodes for trace in past.traces)
    assert (concurrency[calm[0]], max(concurrency.values())) == (1, about(5, abs=0.05))
    assert len(past.active_hours) in (50, 51, 52)
    assert list(past.recent_starts_at) == sorted(past.recent_starts_at)
    assert time.time() - 3600 < past.recent_starts_at[0] < past.recent_starts_at[-1] <= time.time() + 0.001
    assert reading.done
    assert "backfill" not in watching.read("tables")


@on_both_databases
def test_backfill_has_the_counts_of_all_time_also_where_no_run_is_saved(database, watching):
    database.workflow("unsaved")
    database.count("unsaved", "production_success", 300)
    database.count("unsaved", "production_error", 2, root=False)
    [past] = watching.read("tables")["backfill"].workflows
    assert (past.workflow_id, past.succeeded, past.failed, past.traces) == ("unsaved", 300, 2, ())


@on_both_databases
def test_backfill_takes_busy_workflows_first_and_each_only_once(database, watching, monkeypatch):
    monkeypatch.setattr(backfill, "WORKFLOWS_A_READING", 10)
    for number in range(25):
        database.add(f"w{number:02}")
    database.add("w24", "new")
    order, done = [], False
    while not done:
        reading = watching.read("tables")["backfill"]
        assert 1 <= len(reading.workflows) <= 10
        order, done = order + [past.workflow_id for past in reading.workflows], reading.done
    assert order[0] == "w24"
    assert sorted(order) == [f"w{number:02}" for number in range(25)]


@on_both_databases
def test_workflows_show_settings_steps_and_calls_to_their_own_n8n(database, watching):
    database.workflow("check", [node("In", "webhook", path="check", responseMode="lastNode")])
    steps = [
        node("Nightly", "scheduleTrigger"),
        node("Shape", "set"),
        node("Ask", "httpRequest", url="=https://n8n.example.com/webhook/check?id={{ $json.id }}"),
        node("Child", "executeWorkflow", workflowId={"value": "abc"}),
        node("Off", "httpRequest") | {"disabled": True},
    ]
    settings = {"saveDataSuccessExecution": "none", "executionTimeout": 90}
    database.workflow("loan", steps, active=False, settings=settings)
    check, loan = watching.read("tables")["workflows"].workflows
    assert (check.name, check.active, check.caller_waits, check.saves_successes) == (
        "Name of check",
        True,
        True,
        None,
    )
    assert (loan.active, loan.scheduled, loan.saves_successes, loan.timeout_seconds) == (
        False,
        True,
        False,
        90,
    )
    assert [(s.name, s.kind, s.host, s.calls_webhook, s.target_workflow_id) for s in loan.steps] == [
        ("Ask", "call", "n8n.example.com", True, "check"),
        ("Child", "subworkflow", None, False, "abc"),
    ]
    assert "workflows" not in watching.read("tables")


@on_both_databases
def test_an_edited_workflow_is_read_again(database, watch):
    watching = watch(database.env() | {"VITALS_INTERVAL_SECONDS": "60"})
    database.workflow("w", [node("Before", "code")])
    watching.read("tables")
    database.workflow("w", [node("After", "wait")], version="v2")
    [workflow] = watching.read("tables")["workflows"].workflows
    assert (workflow.version, workflow.steps[0].name, workflow.steps[0].kind) == ("v2", "After", "sleep")


@on_both_databases
def test_pruning_lag_passes_over_what_n8n_never_prunes(database, watch):
    day = 86_400
    [annotated] = database.add(ago=90 * day)
    database.execute('INSERT INTO execution_annotations ("executionId") VALUES (%s)', [annotated])
    database.add(status="waiting", ago=80 * day)
    database.set(database.add(count=7, ago=70 * day), """"deletedAt" = now() - interval '3 hours'""")
    database.add(count=30, ago=2 * day, every=day)

    def storage(max_count):
        limit = {"EXECUTIONS_DATA_PRUNE_MAX_COUNT": str(max_count)}
        return watch(database.env() | limit).read("tables")["storage"]

    reading = storage(10)
    assert reading.oldest_execution_seconds == about(90 * day, abs=300)
    assert reading.oldest_prunable_seconds == about(31 * day, abs=300)
    assert reading.over_count_seconds == about(21 * day, abs=300)
    assert (reading.soft_deleted, reading.oldest_soft_deleted_seconds) == (7, about(3 * 3600, abs=300))
    assert (storage(30).over_count_seconds, reading.last_day_executions) == (None, 0)


def test_sizes_add_up_and_the_last_day_is_estimated_by_workflow(database, on_postgres):
    database.add("old", count=500, ago=90_000)
    database.add("small", count=6000, ago=5000), database.add("large", count=3000)
    database.execute(
        """INSERT INTO execution_data ("executionId", "workflowData", data)
           SELECT id, '{}', repeat('x', CASE "workflowId" WHEN 'large' THEN 1000 ELSE 200 END)
           FROM execution_entity"""
    )
    database.execute("ALTER TABLE execution_data SET (autovacuum_enabled = off)")
    database.execute("VACUUM ANALYZE")
    vacuumed = "SELECT last_vacuum FROM pg_stat_user_tables WHERE relname = 'execution_entity'"
    wait_for(lambda: database.execute(vacuumed).fetchone()[0], "statistics, which lag before PostgreSQL 15")
    reading = on_postgres.read("tables")["storage"]
    entity, data, _ = reading.tables
    assert (
        data.total_bytes == database.execute("SELECT pg_total_relation_size('execution_data')").fetchone()[0]
    )
    assert (entity.autovacuum, data.autovacuum, reading.vacuum_held_by) == (True, False, None)
    assert entity.live_rows >= 9500
    assert entity.last_vacuum_at == about(time.time(), abs=300)
    assert reading.last_day_executions == about(9000, rel=0.02)
    assert reading.last_day_bytes == about({"large": 3_000_000, "small": 1_230_000}, rel=0.05)


@on_both_databases
def test_weights_make_up_for_every_run_that_the_sample_left_out(database, watching):
    watching.read("tables")
    names = [f"w{n}" for n in range(30)]
    stood_for = Counter()
    for batch in (names, names[:15], names[15:]):
        for name in batch:
            database.store(database.add(name, count=2))
        reading = watching.read("tables")["payloads"]
        for trace in reading.traces:
            stood_for[trace.execution.workflow_id] += reading.weights.get(trace.execution.workflow_id, 1)
    assert stood_for == dict.fromkeys(names, 4)


@on_both_databases
def test_a_timeout_counts_as_a_failure_and_a_stop_does_not(database, watching):
    database.workflow("limited", settings={"executionTimeout": 5})
    database.workflow("other")
    watching.read("tables")
    database.add("limited", "canceled", run=5)
    database.add("limited", "canceled", run=2)
    for how in ("because it timed out", "manually"):
        stored = payload({}, error={"message": f"The execution was cancelled {how}"})
        database.store(database.add("other", "canceled"), stored)
    reading = watching.executions()
    assert [run.failed for run in reading.finished] == [True, False, True, False]
    assert [(t.workflow_id, t.failed, t.canceled) for t in reading.tallies] == [
        ("limited", 1, 2),
        ("other", 1, 2),
    ]

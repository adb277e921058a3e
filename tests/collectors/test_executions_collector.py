import time
from collections import Counter

import pytest

from n8n_vitals.collectors.tables import tracker
from tests.collectors.staging import allow, grant, on_both_databases

pytestmark = pytest.mark.servers

about = pytest.approx


def open_counts(reading):
    return {(c.workflow_id, c.status, c.mode): c.count for c in reading.open_counts}


def outcomes(reading):
    return {t.workflow_id: (t.succeeded, t.failed) for t in reading.tallies if t.succeeded or t.failed}


def timed_runs(reading):
    return sum(sum(tally.run_buckets.values()) for tally in reading.tallies)


@on_both_databases
def test_first_reading_shows_what_is_open_and_claims_no_increments(database, watching):
    began = time.time()
    database.add("w", "running", ago=7200)
    database.add("w", "success", 3000)
    database.count("w", "production_success", 3000)
    database.add("w", "new", 2, ago=40)
    database.add("sub", "running", 3, mode="integrated")
    database.set(database.add("sub", "running", mode="integrated"), '"deletedAt" = now()')
    database.set(database.add("w", "waiting"), """"waitTill" = now() - interval '10 minutes'""")
    database.set(database.add("w", "waiting"), """"waitTill" = '3000-01-01'""")
    reading = watching.executions()
    assert reading.n8n_major == database.major
    assert open_counts(reading) == {
        ("w", "running", "webhook"): 1,
        ("w", "new", "webhook"): 2,
        ("w", "waiting", "webhook"): 2,
        ("sub", "running", "integrated"): 3,
    }
    ages = {e.status: e.age_seconds for e in reading.open if e.workflow_id == "w"}
    assert ages == about({"running": 7200, "new": 40, "waiting": 600}, abs=time.time() - began)
    assert (reading.overdue_waits, reading.open_counts_capped) == (1, False)
    assert (reading.elapsed_seconds, reading.created, reading.finished, outcomes(reading)) == (0, 0, (), {})
    assert began - 1 <= reading.tallies[0].last_success_at <= time.time() + 0.001
    assert watching.executions().tallies == ()


@on_both_databases
def test_thousands_of_runs_a_reading_are_each_counted_once(database, watching):
    watching.executions()
    running = []
    for _ in range(3):
        database.finish(running)
        database.add("a", "success", 2000, wait=0.2, run=2)
        database.add("b", "error", 450, wait=3, run=0.04)
        database.count("a", "production_success", 2000), database.count("b", "production_error", 450)
        finished, running = len(running), database.add("c", "running", 50)
        reading = watching.executions()
        a, b, *_ = reading.tallies
        assert reading.created == 2500
        assert outcomes(reading) == {"a": (2000, 0), "b": (0, 450)} | ({"c": (50, 0)} if finished else {})
        assert (a.wait_buckets, a.run_buckets, b.wait_buckets, b.run_buckets) == (
            {2: 2000}, {5: 2000}, {6: 450}, {0: 450},
        )  # fmt: skip
        assert (a.wait_sum_seconds, a.run_sum_seconds) == about((400, 4000))
        assert len(reading.finished) == 100
    assert watching.executions().tallies == ()


@on_both_databases
def test_unsaved_successes_are_counted_timed_and_traced_once(database, watching):
    slow = database.add("w", "running", 2, ago=3)
    watching.executions()
    quick, late = database.add("w", "running", 3), database.add("w", "success")
    database.store(slow + quick + late)
    database.finish(slow + quick, saved=False)
    database.execute("DELETE FROM execution_entity WHERE id = ANY (%s)", [database.add("w", "success", 4)])
    database.count("w", "production_success", 10)
    readings = watching.read("tables")
    reading = readings["executions"]
    assert (outcomes(reading), timed_runs(reading), reading.created) == ({"w": (10, 0)}, 6, 8)
    assert (reading.open_counts, len(readings["payloads"].traces)) == ((), 6)
    assert 0 < reading.tallies[0].stored_bytes < 1500
    database.set(late, """"deletedAt" = now() - interval '1 hour'""")
    assert watching.executions().tallies == ()


@on_both_databases
def test_a_run_is_counted_once_whether_its_row_or_its_statistic_shows_first(database, watching):
    watching.executions()
    database.add("w", "error", 2)
    assert outcomes(watching.executions()) == {"w": (0, 2)}
    database.count("w", "production_error", 3)
    assert outcomes(watching.executions()) == {"w": (0, 1)}
    database.add("w", "error")
    assert outcomes(watching.executions()) == {}


def test_statistics_that_fall_give_no_negative_count(database, on_postgres):
    database.workflow("w")
    database.count("w", "production_success", 50)
    on_postgres.executions()
    database.execute(f"DELETE FROM workflow_statistics{'_delta' if database.major == 2 else ''}")
    assert outcomes(on_postgres.executions()) == {}
    database.count("w", "production_success", 2)
    database.count("w", "manual_success", 7), database.count("w", "data_loaded", 1)
    assert outcomes(on_postgres.executions()) == {"w": (2, 0)}


@pytest.mark.parametrize("n8n_version", ["1.123.81"])
@pytest.mark.parametrize("old_release", [False, True])
@on_both_databases
def test_a_pause_is_no_failure_on_1x(database, watching, old_release):
    paused = database.add("w", "running", 2)
    database.add("sub", "success")
    if old_release:
        database.execute(
            'ALTER TABLE workflow_statistics RENAME "rootCount" TO unused; DROP TABLE binary_data'
        )
    watching.read("tables")
    database.finish(paused, "waiting")
    database.add("sub", "error", mode="integrated")
    database.execute(
        """INSERT INTO workflow_statistics ("workflowId", name, count)
           VALUES ('w', 'production_error', 2), ('sub', 'production_error', 1)"""
    )
    assert outcomes(watching.executions()) == {"sub": (0, 1)}


@on_both_databases
def test_resumed_runs_stay_out_of_the_histograms(database, watching):
    timed, by_webhook = database.add("w", "waiting", 2, ago=3600)
    database.set([timed], '"waitTill" = now()'), database.set([by_webhook], """"waitTill" = '3000-01-01'""")
    watching.executions()
    database.set([timed], """status = 'running', "waitTill" = NULL""")
    assert [(e.id, e.resumed) for e in watching.executions().open] == [(timed, True)]
    database.finish([timed, by_webhook])
    reading = watching.executions()
    assert [e.resumed for e in reading.finished] == [True, True]
    assert (outcomes(reading), timed_runs(reading)) == ({"w": (2, 0)}, 0)


def test_an_insert_that_commits_late_is_not_missed(database, on_postgres):
    database.workflow("w")
    on_postgres.executions()
    with database.postgres.connect(autocommit=False) as slow:
        slow.execute("""INSERT INTO execution_entity ("workflowId", status, mode, finished)
                        VALUES ('w', 'new', 'webhook', false)""")
        database.add("w", "new")
        assert open_counts(on_postgres.executions()) == {("w", "new", "webhook"): 1}
    reading = on_postgres.executions()
    assert open_counts(reading) == {("w", "new", "webhook"): 2}
    assert not any(execution.resumed for execution in reading.open)


@pytest.mark.parametrize("skew", [300, -300])
@on_both_databases
def test_ages_and_counts_survive_an_n8n_clock_minutes_off(database, watching, skew):
    began = time.time()
    database.add("w", "running", ago=skew + 3600)
    database.add("w", "success", 5, ago=skew)
    watching.executions()
    database.add("w", "success", 3, ago=skew), database.add("w", "new", ago=skew)
    reading = watching.executions()
    ages = {execution.status: execution.age_seconds for execution in reading.open}
    assert ages == about({"running": 3600, "new": 0}, abs=time.time() - began + 1)
    assert timed_runs(reading) == 3
    assert timed_runs(watching.executions()) == 0


@on_both_databases
def test_a_backlog_past_the_cap_shows_both_ends_and_is_followed_as_it_drains(database, watching):
    ids = database.add("w", "new", 12_000, every=0.1)
    reading = watching.executions()
    assert reading.open_counts_capped
    assert [e.id for e in reading.open] == ids[:20] + ids[-20:]
    finished = 0
    for start in range(0, 12_000, 2000):
        database.finish(ids[start : start + 2000], saved=False)
        reading = watching.executions()
        finished += timed_runs(reading)
        assert [e.id for e in reading.open[:1]] == ids[start + 2000 :][:1]
    assert (finished, reading.open_counts, reading.open_counts_capped) == (12_000, (), False)


@on_both_databases
def test_what_leaves_the_middle_of_a_long_backlog_is_noticed(database, watching):
    ids = database.add("w", "new", 7000, every=0.1)
    watching.executions(), watching.executions()
    database.finish(ids[1000:1001], "canceled")
    assert [execution.id for execution in watching.executions().finished] == [ids[1000]]
    database.finish(ids[1500:3000], saved=False)
    assert timed_runs(watching.executions()) == 1500
    database.finish(ids[:150], saved=False)
    assert timed_runs(watching.executions()) == 150


@on_both_databases
def test_a_fan_out_does_not_hide_the_executions_that_hold_slots(database, watching):
    database.add("sub", "running", 300, mode="integrated", ago=60)
    database.add("w", "running", 10)
    assert Counter(e.workflow_id for e in watching.executions().open) == {"w": 10, "sub": 90}


@pytest.mark.parametrize("n8n_version", ["1.123.81"])
@on_both_databases
def test_old_open_rows_are_found_across_chunks_on_1x(database, watching, monkeypatch):
    monkeypatch.setattr(tracker, "WALK_ROWS", 100)
    monkeypatch.setattr(tracker, "WALK_BUDGET_SECONDS", 60)
    for _ in range(10):
        database.add("w", "running"), database.add("w", "success", 299)
    reading = watching.executions()
    assert (open_counts(reading), reading.open_counts_capped) == ({("w", "running", "webhook"): 10}, False)


def test_a_restored_database_is_followed_from_its_own_ids(database, on_postgres):
    database.add("w", "success", 2000)
    on_postgres.executions()
    database.execute("TRUNCATE execution_entity RESTART IDENTITY CASCADE")
    database.add("w", "running")
    reading = on_postgres.executions()
    assert (reading.created, open_counts(reading)) == (1, {("w", "running", "webhook"): 1})
    database.add("w", "success", 2)
    assert on_postgres.executions().created == 2


def test_jobs_of_another_database_are_named_but_not_jobs_that_just_ended(database, bull, redis_server, watch):
    both = watch(grant(database.postgres) | allow(redis_server))
    [ours], [other_workflow] = database.add("w", "new"), database.add("x", "new")
    for execution_id in (999_998, ours, other_workflow, 999_999):
        bull.add(data={"executionId": str(execution_id), "workflowId": "w"})
    both.queue()
    assert both.executions().jobs_without_row == both.executions().jobs_without_row == ()
    bull.finish(bull.take())
    both.queue()
    assert both.executions().jobs_without_row == (other_workflow, 999_999)


def test_a_lock_fails_the_reading_and_loses_no_count(database, on_postgres):
    on_postgres.executions()
    database.add("w", "success", 4)
    with database.postgres.connect(autocommit=False) as holder:
        holder.execute("LOCK execution_data")
        samples = on_postgres.samples("tables")
        assert [samples[name].failure.kind for name in ("executions", "payloads")] == ["locked", "locked"]
        assert on_postgres.sessions().max_connections == 100
    assert timed_runs(on_postgres.executions()) == 4


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
def test_statistics_that_pile_up_while_main_is_down_are_counted_once(database, on_postgres, monkeypatch):
    monkeypatch.setattr("n8n_vitals.collectors.tables.statistics.MAX_UNFOLDED", 10)
    on_postgres.executions()
    database.add("w", "success", 15)
    database.count("w", "production_success", 18)
    assert outcomes(on_postgres.executions()) == {"w": (15, 0)}
    database.execute(
        """DELETE FROM workflow_statistics_delta;
           INSERT INTO workflow_statistics ("workflowId", name, count)
           VALUES ('w', 'production_success', 18)"""
    )
    assert outcomes(on_postgres.executions()) == {"w": (3, 0)}

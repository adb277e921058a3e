"""A restore or a failover takes execution ids back, and n8n gives them out again."""

import shutil
import sqlite3

import pytest

from n8n_vitals.history.changes import ChangeDetector
from tests.collectors.staging import on_both_databases
from tests.collectors.test_executions_collector import open_counts, outcomes, timed_runs
from tests.runtime.builders import T0, tick

pytestmark = pytest.mark.servers

HUNG = {("w", "running", "webhook"): 1}


def next_id_follows(database, last_id):
    if hasattr(database, "path"):
        database.execute("UPDATE sqlite_sequence SET seq = %s WHERE name = 'execution_entity'", [last_id])
    else:
        database.execute("SELECT setval(pg_get_serial_sequence('execution_entity', 'id'), %s)", [last_id])


def take_back_to(database, last_id):
    database.execute("DELETE FROM execution_entity WHERE id > %s", [last_id])
    next_id_follows(database, last_id)


def add_now(database, status, count=1):
    return database.add("w", status, count, wait=0, run=0)


@pytest.mark.parametrize(("lost", "new"), [(310, 4), (3, 1), (3, 8), (1_000_000, 4)])
@on_both_databases
def test_ids_that_go_back_are_noticed_at_once_even_if_new_runs_have_overtaken_them(
    database, watching, lost, new
):
    kept = database.add("w", "success", 400, ago=20)[-1]
    next_id_follows(database, kept + max(0, lost - 310))
    database.add("w", "success", min(lost, 310) - 1, ago=10), database.add("w", "running", ago=5)
    watching.executions()
    take_back_to(database, kept)
    [hung] = add_now(database, "running")
    add_now(database, "error", new)

    reading = watching.executions()
    assert (reading.ids_lost, reading.created, outcomes(reading)) == (lost, new + 1, {"w": (0, new)})
    assert [run.id for run in reading.open] == [hung]
    add_now(database, "success", 2)
    reading = watching.executions()
    assert (reading.ids_lost, reading.created, outcomes(reading)) == (0, 2, {"w": (2, 0)})
    assert open_counts(reading) == HUNG


@on_both_databases
def test_a_run_whose_end_was_lost_is_seen_to_be_open_again(database, watching):
    ids = database.add("w", "success", 2000, ago=600)
    watching.executions()
    take_back_to(database, ids[-4])
    database.set([ids[0]], """status = 'running', "stoppedAt" = NULL""")
    reading = watching.executions()
    assert (reading.ids_lost, open_counts(reading), timed_runs(reading)) == (3, HUNG, 0)
    assert reading.open[0].age_seconds >= 600


def test_without_the_right_to_the_sequence_the_first_new_run_shows_it(database, on_postgres):
    database.execute("REVOKE ALL ON ALL SEQUENCES IN SCHEMA public FROM n8n_vitals")
    ids = database.add("w", "success", 400, ago=5)
    on_postgres.executions()
    take_back_to(database, ids[89])
    on_postgres.executions()
    add_now(database, "running")
    reading = on_postgres.executions()
    assert (reading.ids_lost, reading.created, open_counts(reading)) == (310, 1, HUNG)


@on_both_databases
def test_runs_that_n8n_deletes_because_it_does_not_save_them_are_no_restore(database, watching):
    database.add("w", "success", 5, ago=5)
    watching.executions()
    for _ in range(3):
        running = add_now(database, "running", 150)
        assert watching.executions().ids_lost == 0
        database.execute("DELETE FROM execution_entity WHERE id = ANY (%s)", [running])
        database.count("w", "production_success", 150)
        reading = watching.executions()
        assert (reading.ids_lost, outcomes(reading)) == (0, {"w": (150, 0)})


@on_both_databases
def test_a_dump_that_is_loaded_table_by_table_counts_nothing_twice(database, watching):
    database.add("w", "running", ago=900), database.add("w", "success", 50, ago=600)
    database.execute(
        """INSERT INTO workflow_statistics ("workflowId", name, count, "latestEvent")
           VALUES ('w', 'production_success', 9000, now() - interval '10 minutes')"""
    )
    tables = ("execution_entity", "workflow_statistics")
    for table in tables:
        database.execute(f"CREATE TEMP TABLE dump_{table} AS SELECT * FROM {table}")
    database.add("w", "success", 20, ago=5)
    watching.executions()
    database.execute("DELETE FROM workflow_statistics; DELETE FROM execution_entity")
    next_id_follows(database, 1)
    readings = [watching.executions()]
    for table in tables:
        database.execute(f"INSERT INTO {table} SELECT * FROM dump_{table}")
        readings.append(watching.executions())
    next_id_follows(database, 51)
    readings.append(watching.executions())
    assert [(r.created, outcomes(r), timed_runs(r)) for r in readings] == [(0, {}, 0)] * 4
    assert open_counts(readings[-1]) == HUNG
    database.count("w", "production_success", 3)
    assert outcomes(watching.executions()) == {"w": (3, 0)}


@pytest.mark.parametrize("put", [shutil.copyfile, shutil.move], ids=["copied over", "moved over"])
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_replaced_sqlite_file_is_followed_and_so_is_the_way_back(database, watching, tmp_path, put):
    def swap_in(name):
        database.connection.close()
        put(tmp_path / name, database.path)
        database.connection = sqlite3.connect(database.path, isolation_level=None)

    [old] = database.add("w", "running", ago=900)
    shutil.copy(database.path, tmp_path / "backup")
    database.finish([old]), database.add("w", "success", 3, ago=5)
    shutil.copy(database.path, tmp_path / "latest")
    watching.executions()
    swap_in("backup")
    database.set(add_now(database, "waiting"), """"waitTill" = now() - interval '10 minutes'""")
    add_now(database, "error", 5)
    reading = watching.executions()
    assert (reading.ids_lost, outcomes(reading), reading.open[0].id) == (3, {"w": (0, 5)}, old)
    assert watching.executions().overdue_waits == 1
    swap_in("latest")
    reading = watching.executions()
    assert (outcomes(reading), reading.open_counts) == ({}, ())
    add_now(database, "success")
    assert outcomes(watching.executions()) == {"w": (1, 0)}


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_it_is_marked_once_among_the_changes(database, watching):
    ids = database.add("w", "success", 5)
    watching.executions()
    take_back_to(database, ids[1])
    snapshot, detector = tick(T0, watching.executions()).snapshot, ChangeDetector()
    assert [change.text for _ in range(2) for change in detector.update(snapshot)] == [
        "Execution ids went back by 3, as after a restore or a failover"
    ]

"""From a real PostgreSQL to a storage finding, and the SQL that it offers back to that server."""

from dataclasses import replace

import pytest

from n8n_vitals.model.deployment import Retention
from tests.diagnosis.watch import DAY, Watch

pytestmark = pytest.mark.servers


def commands_of(finding_id, reading, **deployment):
    return next(f.commands for f in Watch(**deployment).see(reading).findings if f.id == finding_id)


def test_the_catch_up_delete_takes_what_pruning_would(database, on_postgres):
    [annotated] = database.add(ago=20 * DAY)
    database.execute('INSERT INTO execution_annotations ("executionId") VALUES (%s)', [annotated])
    [waiting] = database.add(status="waiting", ago=19 * DAY)
    recent = database.add(count=13_000, ago=DAY, every=20)
    database.add(ago=15 * DAY)

    [delete] = commands_of("pruning_behind", on_postgres.read("tables")["storage"])
    while database.execute(delete).rowcount:
        pass
    left = [id for (id,) in database.execute("SELECT id FROM execution_entity ORDER BY id")]
    assert left[:2] == [annotated, waiting]
    # The last one added is too old. Until it is deleted, it counts as one of the newest.
    assert left[2:] in (sorted(recent)[-10_000:], sorted(recent)[-9_999:])


def test_without_a_count_limit_the_delete_goes_by_age_alone(database, on_postgres):
    database.add(count=5, ago=15 * DAY), database.add(count=20, ago=DAY)
    reading = on_postgres.read("tables")["storage"]
    [delete] = commands_of("pruning_behind", reading, retention=Retention(max_count=0))
    assert database.execute(delete).rowcount == 5


def test_the_vacuum_advice_covers_every_table_that_is_behind(database, on_postgres):
    reading = on_postgres.read("tables")["storage"]
    dead = tuple(replace(table, dead_rows=9000, autovacuum=False) for table in reading.tables[:2])
    for command in commands_of("vacuum_behind", replace(reading, tables=dead)):
        database.execute(command)
    tuned = (
        "SELECT relname FROM pg_class WHERE relkind = 'r' AND 'autovacuum_enabled=true' = ANY (reloptions)"
    )
    assert {name for (name,) in database.execute(tuned)} == {"execution_entity", "execution_data"}


def test_the_wal_and_other_databases_are_measured(database, on_postgres):
    reading = on_postgres.read("tables")["storage"]
    assert reading.wal_bytes >= 2**20
    assert (
        reading.other_databases_bytes
        >= database.execute("SELECT pg_database_size('template1')").fetchone()[0]
    )


def test_a_lock_that_blocks_the_reading_is_named(database, on_postgres):
    with database.postgres.connect(autocommit=False, application_name="migration") as holder:
        holder.execute("LOCK execution_data")
        message = on_postgres.samples("tables")["storage"].failure.message
        assert message.startswith(f"Session {holder.info.backend_pid} (migration, database user ")
    assert "holds an ACCESS EXCLUSIVE lock on execution_data" in message

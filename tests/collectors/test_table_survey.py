"""Data tables, other tables and the schema, on real databases and under the shipped grants."""

import random
import uuid
from contextlib import closing

import pytest

from lab.processes import wait_for
from lab.servers import MARKER
from n8n_vitals.collectors.tables.base import NAMES
from n8n_vitals.collectors.tables.schema import NEEDS
from n8n_vitals.model.readings.storage import OtherTable
from n8n_vitals.model.table_growth import TableGrowth
from tests.collectors.sqlite_staging import SqliteDatabase
from tests.collectors.staging import on_both_databases
from tests.diagnosis.watch import DAY, Watch, storage
from tests.ops.files import run

pytestmark = pytest.mark.servers

NOISE = random.Random(1).randbytes(100_000)


def on_sqlite(database):
    return isinstance(database, SqliteDatabase)


def numbers(count):
    series = f"SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}"
    return f"(WITH RECURSIVE s (n) AS ({series}) SELECT n FROM s) s"


def add_data_table(database, table_id, name, rows):
    database.execute("INSERT INTO project (id, name, type) VALUES ('p', 'P', 'team') ON CONFLICT DO NOTHING")
    database.execute(
        """INSERT INTO data_table (id, name, "projectId", "createdAt")
           VALUES (%s, %s, 'p', now() - interval '10 days')""",
        [table_id, name],
    )
    database.execute(f'CREATE TABLE "data_table_user_{table_id}" (id integer PRIMARY KEY, note text)')
    database.execute(
        f"""INSERT INTO "data_table_user_{table_id}" SELECT n, '{MARKER * 9}' FROM {numbers(rows)}"""
    )


def size_by_n8n(database, table):
    if on_sqlite(database):
        return database.execute(f"SELECT sum(pgsize) FROM dbstat WHERE name = '{table}'").fetchone()[0]
    function = "pg_relation_size" if database.major == 1 else "pg_total_relation_size"
    return database.execute(f"""SELECT {function}('"{table}"')""").fetchone()[0]


def add_files(database, source_id, count, ago=0, source_type="execution"):
    made = [str(uuid.uuid4()) for _ in range(count)]
    for file_id in made:
        database.execute(
            f"""INSERT INTO binary_data
                       ("fileId", "sourceType", "sourceId", data, "fileSize", "fileName", "createdAt")
                VALUES (%s, %s, %s, %s, {len(NOISE)}, '{MARKER}', now() - interval '{ago} seconds')""",
            [file_id, source_type, str(source_id), NOISE],
        )
    return made


def add_insights(database, rows, oldest, newest=0):
    database.execute("""INSERT INTO insights_metadata ("workflowName", "projectName") VALUES ('w', 'p')""")
    for count, ago in ((rows - 1, oldest), (1, newest)):
        database.execute(
            f"""INSERT INTO insights_raw ("metaId", type, value, "timestamp")
                SELECT 1, 1, n, now() - interval '{ago} seconds' FROM {numbers(count)}"""
        )


def sample(database, watch):
    """By new collectors, which give their connection back: the role may have only a few."""
    watching = watch(database.env())
    with closing(watching.collectors):
        return watching.samples("tables")["storage"]


def others(database, watch):
    return {table.name: table for table in sample(database, watch).reading.other_tables}


@on_both_databases
def test_a_new_n8n_has_nothing_to_report(database, watch):
    found = sample(database, watch)
    assert (found.gaps, found.reading.other_tables, found.reading.data_tables.count) == ((), (), 0)
    assert found.reading.n8n_version == ("2.40.7" if database.major == 2 else None)


@on_both_databases
def test_data_tables_are_added_up_as_n8n_does_and_named(database, watch):
    sizes = {f"Id{n}": 200 * n for n in range(1, 8)}
    for table_id, rows in sizes.items():
        add_data_table(database, table_id, f"o'rders {table_id}", rows)
    before = sample(database, watch).reading.data_tables
    assert before.size_bytes == sum(size_by_n8n(database, f"data_table_user_{id}") for id in sizes)
    assert (before.count, len(before.largest), before.largest[0].name) == (7, 5, "o'rders Id7")
    assert before.largest[0].age_seconds == pytest.approx(10 * DAY, abs=60)

    database.execute("""INSERT INTO "data_table_user_Id1" VALUES (0, 'one more')""")
    if not on_sqlite(database):
        database.connection.close()  # PostgreSQL reports a session's writes when it ends, at the latest.
    wait_for(
        lambda: sample(database, watch).reading.data_tables.written > before.written, "the write to show"
    )


def test_without_the_new_grants_sizes_are_still_known_and_each_gap_has_its_grant(database, watch):
    add_data_table(database, "a", "orders", 10)
    add_files(database, "temp", 20)
    add_insights(database, 20_000, 3 * DAY)
    environment = database.env()
    tables = [
        "binary_data",
        "data_table",
        "insights_raw",
        *["instance_version_history"] * (database.major == 2),
    ]
    database.execute(f"REVOKE ALL ON {', '.join(tables)} FROM n8n_vitals")
    found = watch(environment).samples("tables")["storage"]
    assert sorted(gap.name for gap in found.gaps) == tables
    assert found.reading.data_tables.largest[0].name is None
    assert Watch().see(found.reading, seconds=60).status == "ok"
    for gap in found.gaps:
        database.execute(gap.remedy)
    assert watch(environment).samples("tables")["storage"].gaps == ()


def test_a_locked_table_costs_only_its_own_size(database, watch):
    add_data_table(database, "a", "orders", 10)
    add_insights(database, 20_000, 60)
    database.execute("CREATE TABLE reports (note text)")
    environment = database.env()
    with database.connection.transaction():
        database.execute("LOCK data_table_user_a, reports")
        found = watch(environment).samples("tables")["storage"]
    assert found.reading.data_tables is None and [gap.name for gap in found.gaps] == ["survey"]
    assert found.reading.tables and [table.name for table in found.reading.other_tables] == ["insights_raw"]


@on_both_databases
def test_any_large_table_is_found_whatever_its_name_and_the_gaps_in_its_ids(database, watch):
    table = '''"a ""b"" {c}"'''
    database.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, note text)")
    for start, count in ((0, 50), (50_000_000, 20_000)):
        database.execute(f"INSERT INTO {table} SELECT {start} + n, '{MARKER * 9}' FROM {numbers(count)}")
    [found] = others(database, watch).values()
    assert found.name == 'a "b" {c}'
    assert found.size_bytes == pytest.approx(
        20_050 * 9 * len(MARKER), rel=0.15 if on_sqlite(database) else 0.7
    )


@on_both_databases
@pytest.mark.parametrize(
    ("oldest", "newest", "stalled"), [(3000, 0, False), (4 * DAY, 0, True), (4 * DAY, 2 * DAY, False)]
)
def test_insights_are_left_behind_if_old_rows_stay_while_new_ones_come(
    database, watch, oldest, newest, stalled
):
    add_insights(database, 40_000, oldest, newest)
    table = others(database, watch)["insights_raw"]
    assert table.day_bytes == (pytest.approx(table.size_bytes / 4, rel=0.01) if stalled else None)


def offered(database, watch, table):
    deployment = watch(database.env()).settings.deployment
    fields = {name: getattr(deployment, name) for name in ("database", "database_type", "sources")}
    report = Watch(**fields).see(storage(other_tables=(OtherTable(table, 10**9, 9 * DAY, 10**9),)))
    assert report.table_growth == (TableGrowth(table, 10**9, measured=False),)
    return next(finding.commands for finding in report.findings if finding.id == "storage_growing")


def counted_by(database, preview):
    if on_sqlite(database):
        return int(run("sh", "-c", preview).split()[-1])
    return database.execute(preview).fetchone()[0]


@on_both_databases
def test_orphans_are_measured_and_only_those_that_no_execution_can_need_are_deleted(database, watch):
    [waiting] = database.add(status="waiting", ago=3 * DAY)
    kept = add_files(database, waiting, 3, ago=9 * DAY) + add_files(database, "temp", 4, ago=3 * DAY + 60)
    kept += add_files(database, "temp", 2) + add_files(database, "m", 5, 9 * DAY, "chat_message_attachment")
    add_files(database, "temp", 6, ago=5 * DAY)
    add_files(database, waiting + 99, 7, ago=5 * DAY)
    orphans = others(database, watch)["binary_data"]
    assert orphans.size_bytes == 19 * len(NOISE)
    assert orphans.day_bytes == (None if on_sqlite(database) else 2 * len(NOISE))

    preview, *deletes = offered(database, watch, "binary_data")
    assert counted_by(database, preview) == 13 and len(deletes) != on_sqlite(database)
    for delete in deletes:
        database.execute(delete)
        assert {str(id) for (id,) in database.execute('SELECT "fileId" FROM binary_data')} == set(kept)


@on_both_databases
def test_the_commands_for_insights_and_history_run(database, watch):
    add_insights(database, 10, 3 * DAY)
    preview, *deletes = offered(database, watch, "insights_raw")
    assert counted_by(database, preview) == 9
    assert [database.execute(delete).rowcount for delete in deletes] == [9] * (not on_sqlite(database))
    [versions] = offered(database, watch, "workflow_history")
    assert not (run("sh", "-c", versions) if on_sqlite(database) else database.execute(versions).fetchall())


def test_the_rewrite_gives_the_room_of_deleted_rows_back(database, watch):
    add_data_table(database, "AbC", "orders", 3000)
    database.execute('DELETE FROM "data_table_user_AbC" WHERE id < 2900')
    reading = sample(database, watch).reading
    full = Watch(data_tables_cap_bytes=reading.data_tables.size_bytes).see(reading).lead
    _, preview, rewrite = full.commands
    assert database.execute(preview).fetchone()[0] == 101
    database.execute(rewrite)
    assert sample(database, watch).reading.data_tables.size_bytes < reading.data_tables.size_bytes / 5


@on_both_databases
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("ALTER TABLE workflow_entity RENAME COLUMN nodes TO steps", "workflow_entity has no column nodes"),
        ("ALTER TABLE execution_data RENAME COLUMN data TO body", "execution_data has no column data"),
        ("ALTER TABLE workflow_statistics RENAME TO counts", "has no table workflow_statistics"),
        (
            "ALTER TABLE workflow_statistics RENAME COLUMN count TO total",
            "workflow_statistics has no column count",
        ),
        ("ALTER TABLE tag_entity RENAME TO tags", "has no table tag_entity"),
    ],
)
def test_a_changed_schema_is_named_and_the_rest_is_still_read(database, watch, change, said):
    database.store(database.add())
    environment = database.env()
    database.execute(change)
    samples = watch(environment).samples("tables")
    assert [name for name, each in samples.items() if each.failure] == []
    [gap] = [gap for gap in samples["storage"].gaps if gap.name == "schema"]
    assert said in gap.message
    assert [gap for each in samples.values() for gap in each.gaps if "GRANT" in gap.remedy] == []


@on_both_databases
def test_a_column_without_which_nothing_can_be_read_is_named(database, watch):
    environment = database.env()
    database.execute('ALTER TABLE execution_entity RENAME COLUMN "waitTill" TO "resumeAt"')
    failure = watch(environment).samples("tables")["executions"].failure
    assert "execution_entity has no column waitTill" in failure.message


def test_every_table_that_is_read_is_checked_for_changes():
    assert set(NAMES) - {need.table for need in NEEDS} == {"instance_version_history"}
